//! `patchesJson6902`: RFC 6902 operations, whose paths and values are checked against the Pod's shape.

use std::{mem::discriminant, sync::LazyLock};

use json_patch::{
    AddOperation, CopyOperation, MoveOperation, PatchOperation, RemoveOperation, ReplaceOperation,
    TestOperation,
    jsonptr::{Pointer, PointerBuf, Token},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::merge::{Compiler, Context, Error, Patch, Slot};
use crate::{
    expression::{Template, Variable},
    model::{budget, history::place::Place},
    patch::{
        lint,
        schema::{Dialect, POD, Reader, Shape},
    },
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        json::{self, Json},
        yaml::{self, Content, Node, Trail},
    },
};

/// Deeper than any field of a Pod.
const MAX_TOKENS: usize = 32;
const STEPS_PER_OPERATION: usize = 1000;
/// `copy` and `move` can deepen a pod with each operation.
const MAX_POD_DEPTH: usize = 64;

/// One RFC 6902 operation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Operation")]
pub struct Spec {
    op: Op,
    /// A JSON Pointer, such as `/spec/containers/0/args/-`.
    path: String,
    /// For `move` and `copy`.
    from: Option<String>,
    /// For `add`, `replace` and `test`.
    #[expect(dead_code, reason = "read from the text, which knows how it was spelt")]
    value: Option<Value>,
}

static SHAPE: LazyLock<Shape> = LazyLock::new(Shape::of::<Spec>);

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Op {
    Add,
    Remove,
    Replace,
    Move,
    Copy,
    Test,
}

#[derive(Debug, Default)]
pub struct JsonPatch(Vec<Operation>);

#[derive(Debug)]
struct Operation {
    op: Op,
    /// As written, for messages: once filled in it may hold a pod's variables.
    written: String,
    path: Vec<Segment>,
    from: Vec<Segment>,
    value: Patch,
}

#[derive(Debug)]
enum Segment {
    Literal(String),
    Computed(Template),
}

impl JsonPatch {
    pub fn compile(node: &Node, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Self {
        let parsed;
        let list = match &node.content {
            Content::Text(text) => {
                // The source's loader reports the limit.
                if budget::check().is_err() {
                    return Self::default();
                }
                parsed = yaml::documents(text);
                // One that does not parse may have been stopped at the parser's own limit.
                let paid = match &parsed {
                    Ok(documents) => budget::keep_yaml(documents),
                    Err(_) => budget::spend(budget::Limits::LOADING.steps / 4),
                };
                if paid.is_err() {
                    return Self::default();
                }
                match parsed.as_deref() {
                    Ok([list]) => list,
                    Ok([]) => return Self::default(),
                    Ok(_) => node,
                    Err(error) => {
                        let line = error
                            .position
                            .map(|at| format!(", at its line {}", at.line))
                            .unwrap_or_default();
                        compiler.diagnostics.push(Diagnostic::error(
                            at,
                            format!("this string is not YAML{line}: {error}"),
                        ));
                        return Self::default();
                    }
                }
            }
            _ => node,
        };
        if !matches!(list.content, Content::List(_) | Content::Null) {
            let diagnostic = Diagnostic::error(
                at,
                format!("expected a list of operations, found {}", list.kind()),
            );
            compiler
                .diagnostics
                .push(diagnostic.advise("start each operation with `- op:`"));
        }
        let operations = list.items().iter().enumerate();
        Self(
            operations
                .filter_map(|(index, node)| Operation::compile(node, compiler, &at.index(index)))
                .collect(),
        )
    }

    pub fn apply(&self, pod: &mut Value, context: Context<'_>) -> Result<(), Error> {
        for (index, operation) in self.0.iter().enumerate() {
            let failed = |cause| Error::Operation {
                index,
                op: operation.op.name(),
                path: operation.written.clone(),
                cause,
            };
            let resolved = operation.resolve(context)?;
            let note = |pod: &Value, path: &Pointer| {
                if let Some(writes) = context.writes {
                    writes.note_pointer(pod, path.as_str());
                }
            };
            match &resolved {
                PatchOperation::Remove(RemoveOperation { path: gone })
                | PatchOperation::Move(MoveOperation { from: gone, .. }) => note(pod, gone),
                PatchOperation::Copy(CopyOperation { from, .. }) => {
                    budget::keep(pod.pointer(from.as_str()).map_or(0, budget::weight))?;
                }
                _ => {}
            }
            budget::spend(STEPS_PER_OPERATION)?;
            json_patch::patch_unsafe(pod, std::slice::from_ref(&resolved))
                .map_err(|error| failed(error.kind.to_string()))?;
            if !matches!(operation.op, Op::Remove | Op::Test) {
                note(pod, resolved.path());
            }
            if matches!(operation.op, Op::Copy | Op::Move) {
                budget::spend(budget::weight(pod))?;
                if json::depth(pod) >= MAX_POD_DEPTH {
                    return Err(failed(format!("the pod would pass {MAX_POD_DEPTH} levels")));
                }
            }
        }
        Ok(())
    }

    /// Applies only what the operations do to these fields of `spec`, to a pod that has nothing else.
    pub fn apply_to_spec_fields(
        &self,
        fields: &[&str],
        pod: &mut Value,
        context: Context<'_>,
    ) -> Result<(), Error> {
        for operation in self.0.iter().filter(|operation| operation.touches(fields)) {
            if operation.is_independent() {
                let path = resolve(&operation.path, context)?;
                put(pod, &path, operation.value.build(context)?);
            }
        }
        Ok(())
    }

    /// For each operation on these fields of `spec`: its index, and what it reads unless that is the pod itself.
    pub fn on_spec_fields(&self, fields: &[&str]) -> Vec<(usize, Option<Vec<Variable>>)> {
        let operations = self.0.iter().enumerate();
        let touching = operations.filter(|(_, operation)| operation.touches(fields));
        let reads = |operation: &Operation| {
            let mut variables = operation.value.variables();
            for segment in &operation.path {
                if let Segment::Computed(template) = segment {
                    variables.extend(template.variables());
                }
            }
            operation.is_independent().then_some(variables)
        };
        touching
            .map(|(index, operation)| (index, reads(operation)))
            .collect()
    }

    /// Calls `found` with each of its expressions.
    pub fn each_template(&self, found: &mut dyn FnMut(&Template, Slot<'_>)) {
        for operation in &self.0 {
            for segment in operation.path.iter().chain(&operation.from) {
                if let Segment::Computed(template) = segment {
                    found(template, Slot::Keys);
                }
            }
            let place = operation
                .path
                .iter()
                .fold(Place::Pod, |place, segment| match segment {
                    Segment::Literal(key) if Token::new(key).to_index().is_err() => {
                        place.field(key)
                    }
                    Segment::Literal(_) if place == Place::Labels => Place::Shown,
                    _ => place,
                });
            operation.value.each_template(place, found);
        }
    }

    /// Each path that it tests or copies from, with whether it copies. A computed step is `None`.
    pub fn sources(&self) -> impl Iterator<Item = (Vec<Option<&str>>, bool)> {
        self.0.iter().filter_map(|operation| {
            let (path, is_copied) = match operation.op {
                Op::Test => (&operation.path, false),
                Op::Copy | Op::Move => (&operation.from, true),
                _ => return None,
            };
            let steps = path.iter().map(|segment| match segment {
                Segment::Literal(key) => Some(key.as_str()),
                Segment::Computed(_) => None,
            });
            Some((steps.collect(), is_copied))
        })
    }

    /// For each operation, a pod that has only what it adds, as [`Patch::outline`] gives it.
    pub fn outlines(&self) -> impl Iterator<Item = Value> {
        let adding = self
            .0
            .iter()
            .filter(|operation| matches!(operation.op, Op::Add | Op::Replace));
        adding.filter_map(|operation| {
            let path = PointerBuf::parse(&operation.written)
                .ok()
                .filter(|path| !Template::is_in(path.as_str()))?;
            let mut pod = Value::Null;
            put(&mut pod, &path, operation.value.outline());
            Some(pod)
        })
    }
}

impl Operation {
    fn compile(node: &Node, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Option<Self> {
        let spec: Spec = Reader::read(node, &SHAPE, at, compiler.diagnostics)?;
        let (path, shape) = pointer(&spec.path, compiler, &at.key("path"))?;
        let mut operation = Self {
            op: spec.op,
            written: spec.path,
            path,
            from: Vec::new(),
            value: Patch::Delete,
        };
        let missing = |field| {
            Diagnostic::error(at, format!("missing field `{field}`"))
                .help(format!("`{}` needs it", spec.op.name()))
        };
        match (spec.op, node.get("value"), spec.from) {
            (Op::Remove, ..) => {}
            (Op::Move | Op::Copy, _, None) => compiler.diagnostics.push(missing("from")),
            (Op::Move | Op::Copy, _, Some(from)) => {
                let at = at.key("from");
                let (from, source) = pointer(&from, compiler, &at)?;
                if !fits(source, shape) {
                    compiler.diagnostics.push(Diagnostic::error(
                        &at,
                        "this holds another type than `path` takes",
                    ));
                }
                operation.from = from;
            }
            (_, None, _) => compiler.diagnostics.push(missing("value")),
            (_, Some(value), _) => {
                let at = at.key("value");
                let dialect = Dialect {
                    directives: false,
                    ..compiler.dialect
                };
                let value =
                    Reader::pod(dialect, compiler.diagnostics).conform(value, shape, &at)?;
                if !matches!(spec.op, Op::Test) {
                    lint_at(&operation.path, &value, &at, compiler.diagnostics);
                }
                operation.value = compiler.verbatim(value, shape, &operation.written, &at);
            }
        }
        Some(operation)
    }

    fn touches(&self, fields: &[&str]) -> bool {
        let is_among = |path: &[Segment]| match path {
            [Segment::Literal(spec)] => spec == "spec",
            [Segment::Literal(spec), Segment::Literal(field), ..] => {
                spec == "spec" && fields.contains(&field.as_str())
            }
            _ => false,
        };
        match self.op {
            Op::Test => false,
            Op::Move => is_among(&self.path) || is_among(&self.from),
            _ => is_among(&self.path),
        }
    }

    /// Whether its effect is known without the pod: it copies nothing, and names no existing entry by its index.
    fn is_independent(&self) -> bool {
        let inserts = usize::from(matches!(self.op, Op::Add));
        let existing = &self.path[..self.path.len() - inserts];
        let is_index = |segment: &Segment| matches!(segment, Segment::Literal(text) if text.parse::<usize>().is_ok());
        !matches!(self.op, Op::Move | Op::Copy)
            && self.path.len() > 1
            && !existing.iter().any(is_index)
    }

    fn resolve(&self, context: Context<'_>) -> Result<PatchOperation, Error> {
        let (path, from) = (resolve(&self.path, context)?, resolve(&self.from, context)?);
        let value = self.value.build(context)?;
        Ok(match self.op {
            Op::Add => PatchOperation::Add(AddOperation { path, value }),
            Op::Remove => PatchOperation::Remove(RemoveOperation { path }),
            Op::Replace => PatchOperation::Replace(ReplaceOperation { path, value }),
            Op::Move => PatchOperation::Move(MoveOperation { from, path }),
            Op::Copy => PatchOperation::Copy(CopyOperation { from, path }),
            Op::Test => PatchOperation::Test(TestOperation { path, value }),
        })
    }
}

impl Op {
    fn name(self) -> &'static str {
        match self {
            Self::Add => "add",
            Self::Remove => "remove",
            Self::Replace => "replace",
            Self::Move => "move",
            Self::Copy => "copy",
            Self::Test => "test",
        }
    }
}

/// Lints the pod that has `value` at `path` and nothing else. The faults all point at the value.
fn lint_at(path: &[Segment], value: &Value, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let literals = path.iter().map(|segment| match segment {
        Segment::Literal(text) => Some(text.as_str()),
        Segment::Computed(_) => None,
    });
    let Some(keys) = literals.collect::<Option<Vec<_>>>() else {
        return;
    };
    // One field of a toleration says nothing of the others.
    if keys.len() > 3 && keys[1] == "tolerations" {
        return;
    }
    let (mut pod, mut found) = (Value::Null, Diagnostics::default());
    put(&mut pod, &PointerBuf::from_tokens(keys), value.clone());
    lint::check(&pod, &POD, &Trail::Root, &mut found);
    for diagnostic in found.into_vec() {
        diagnostics.push(Diagnostic {
            path: at.to_path(),
            at_key: false,
            ..diagnostic
        });
    }
}

/// The segments of a pointer, and the shape that it leads to.
fn pointer(
    text: &str,
    compiler: &mut Compiler<'_>,
    at: &Trail<'_>,
) -> Option<(Vec<Segment>, &'static Shape)> {
    let mut pieces = text.split('/');
    if !text.starts_with('/') || pieces.clone().count() > MAX_TOKENS {
        let diagnostic = Diagnostic::error(
            at,
            format!("a path starts with `/` and has fewer than {MAX_TOKENS} parts"),
        );
        compiler
            .diagnostics
            .push(diagnostic.advise("write it like /spec/containers/0/image"));
        return None;
    }
    pieces.next();
    let (mut segments, mut shape) = (Vec::new(), &*POD);
    while let Some(piece) = pieces.next() {
        let mut piece = piece.to_owned();
        // A slash inside an expression does not end the segment.
        while Template::is_in(&piece)
            && Template::compile(&piece).is_err()
            && let Some(next) = pieces.next()
        {
            piece = format!("{piece}/{next}");
        }
        let segment = if Template::is_in(&piece) {
            Segment::Computed(compiler.template(&piece, at)?)
        } else {
            let invalid = || {
                Diagnostic::error(at, "`~` is not followed by 0 or 1")
                    .advise("write `~1` for `/` and `~0` for `~`")
            };
            Segment::Literal(
                Token::from_encoded(&piece)
                    .map_err(|_| compiler.diagnostics.push(invalid()))
                    .ok()?
                    .decoded()
                    .into_owned(),
            )
        };
        shape = step(shape, &segment, compiler, at)?;
        segments.push(segment);
    }
    Some((segments, shape))
}

fn step(
    shape: &'static Shape,
    segment: &Segment,
    compiler: &mut Compiler<'_>,
    at: &Trail<'_>,
) -> Option<&'static Shape> {
    let diagnostic = match (shape, segment) {
        (Shape::Any, _) => return Some(shape),
        (Shape::List(inner) | Shape::Map(inner), Segment::Computed(_)) => return Some(inner),
        (Shape::List(item), Segment::Literal(index)) if Token::new(index).to_index().is_ok() => {
            return Some(item);
        }
        (Shape::List(_), _) => {
            Diagnostic::error(at, "a list is entered by an index, or by `-` for its end")
        }
        (Shape::Map(_) | Shape::Struct(_), Segment::Literal(name)) => {
            return Reader::pod(
                Dialect {
                    directives: false,
                    ..compiler.dialect
                },
                compiler.diagnostics,
            )
            .field(name, shape, at);
        }
        (Shape::Struct(_), Segment::Computed(_)) => Diagnostic::error(
            at,
            "an expression can give an index or a map's key, not a field's name",
        ),
        _ => Diagnostic::error(at, format!("the path goes on past {}", shape.expected()))
            .advise("write `~1` for a `/` inside a key"),
    };
    compiler.diagnostics.push(diagnostic);
    None
}

fn fits(source: &Shape, target: &Shape) -> bool {
    match (source, target) {
        (Shape::Any, _) | (_, Shape::Any) | (Shape::Quantity, Shape::Text | Shape::LabelValue) => {
            true
        }
        (Shape::List(source), Shape::List(target)) | (Shape::Map(source), Shape::Map(target)) => {
            fits(source, target)
        }
        (Shape::Struct(_), _) => source.name() == target.name(),
        _ => discriminant(source) == discriminant(target) || source.expected() == target.expected(),
    }
}

/// A result is one segment, whatever it holds.
fn resolve(segments: &[Segment], context: Context<'_>) -> Result<PointerBuf, Error> {
    let mut pointer = PointerBuf::new();
    for segment in segments {
        match segment {
            Segment::Literal(text) => pointer.push_back(text.as_str()),
            Segment::Computed(template) => match template.evaluate(context.scope)? {
                Value::String(text) => pointer.push_back(text),
                other => pointer.push_back(other.to_string()),
            },
        }
    }
    Ok(pointer)
}

/// Sets `path`, and makes what leads there. Any index stands for a new entry, and null removes a key.
fn put(pod: &mut Value, path: &Pointer, value: Value) {
    let Some((token, rest)) = path.split_front() else {
        *pod = value;
        return;
    };
    if token.to_index().is_ok() && !pod.is_object() {
        let mut entry = Value::Null;
        put(&mut entry, rest, value);
        pod.make_list().push(entry);
    } else if rest.is_root() && value.is_null() {
        pod.unset(&token.decoded());
    } else {
        put(pod.make(&[&token.decoded()]), rest, value);
    }
}
