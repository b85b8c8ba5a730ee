//! What an expression does with the values that job history withholds, read from its syntax tree.

use cel::IdedExpr;
use cel::common::ast::operators::{EQUALS, IN, INDEX, NOT_EQUALS, OPT_INDEX, OPT_SELECT};
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue};

use super::Variable;
use super::compiler::{Dialect, Root};
use super::policy::Input;
use crate::model::history::reads::{Read, ReadObject, Selector, Usage};
use crate::model::pod::CONTAINER_LISTS;

/// A part of a variable, which nothing has looked into yet.
#[derive(Clone)]
struct Part(Root, Vec<Selector>);

impl Part {
    fn then(mut self, step: Selector) -> Self {
        self.1.push(step);
        self
    }
}

struct Reader<'a> {
    roots: Vec<Root>,
    /// The names that the enclosing macros bind, and what each stands for.
    locals: Vec<(&'a str, Option<Part>)>,
    reads: Vec<Read>,
    /// Each path of the pod that it uses, and whether that takes in all that lies below the path.
    pod_paths: Vec<(Vec<Selector>, bool)>,
}

pub fn of(tree: &IdedExpr, dialect: Dialect<'_>) -> Box<[Read]> {
    Reader::run(tree, dialect).reads.into()
}

/// Whether a rule's expression may depend on this field of the pod. `*` stands for any item.
pub fn depends_on(tree: &IdedExpr, field: &[&str]) -> bool {
    let meets = |(step, key): (&Selector, &&str)| !matches!(step, Selector::Key(own) if *key != "*" && **own != **key);
    let paths = Reader::run(tree, Dialect::Rule).pod_paths;
    paths.iter().any(|(path, is_deep)| {
        (*is_deep || path.len() >= field.len()) && path.iter().zip(field).all(meets)
    })
}

impl<'a> Reader<'a> {
    fn run(tree: &'a IdedExpr, dialect: Dialect<'_>) -> Self {
        let mut reader = Self {
            roots: dialect.roots(),
            locals: Vec::new(),
            reads: Vec::new(),
            pod_paths: Vec::new(),
        };
        reader.uses(tree, &Usage::Whole);
        reader
    }

    fn touch(&mut self, part: Option<&Part>, is_deep: bool) {
        if let Some(Part(Root::Rule(Variable::Object), path)) = part {
            self.pod_paths.push((path.clone(), is_deep));
        }
    }

    fn uses(&mut self, tree: &'a IdedExpr, usage: &Usage) {
        let part = self.visit(tree);
        self.note(part, usage);
    }

    fn note(&mut self, part: Option<Part>, usage: &Usage) {
        self.touch(part.as_ref(), *usage != Usage::Counted);
        let paths = part.map(paths).unwrap_or_default().into_iter();
        for read in paths.filter_map(|(source, path)| Read::new(source, path, usage.clone())) {
            if !self.reads.contains(&read) {
                self.reads.push(read);
            }
        }
    }

    /// Notes what `tree` uses, and returns the part that it stands for, if it is no more than a part.
    fn visit(&mut self, tree: &'a IdedExpr) -> Option<Part> {
        let operands: Vec<_> = match &tree.expr {
            Expr::Ident(name) => {
                if let Some((_, part)) = self.locals.iter().rfind(|(local, _)| local == name) {
                    return part.clone();
                }
                let root = self.roots.iter().find(|root| root.name() == name)?;
                return Some(Part(*root, Vec::new()));
            }
            Expr::Select(select) => {
                let part = self
                    .visit(&select.operand)?
                    .then(Selector::key(&select.field));
                self.touch(Some(&part), false);
                return (!select.test).then_some(part);
            }
            Expr::Call(call) => return self.call(call),
            Expr::Comprehension(each) => {
                let item = self
                    .visit(&each.iter_range)
                    .map(|part| part.then(Selector::Item));
                self.touch(item.as_ref(), each.iter_var2.is_some());
                self.uses(&each.accu_init, &Usage::Whole);
                self.locals.push((&each.accu_var, None));
                self.uses(&each.result, &Usage::Whole);
                self.locals.push((&each.iter_var, item));
                self.uses(&each.loop_cond, &Usage::Whole);
                self.uses(&each.loop_step, &Usage::Whole);
                self.locals.truncate(self.locals.len() - 2);
                return None;
            }
            Expr::List(list) => list.elements.iter().collect(),
            Expr::Map(map) => map
                .entries
                .iter()
                .flat_map(|entry| sides(&entry.expr))
                .collect(),
            Expr::Struct(object) => object
                .entries
                .iter()
                .flat_map(|entry| sides(&entry.expr))
                .collect(),
            Expr::Literal(_) | Expr::Unspecified => return None,
        };
        for operand in operands {
            self.uses(operand, &Usage::Whole);
        }
        None
    }

    fn call(&mut self, call: &'a CallExpr) -> Option<Part> {
        let operands: Vec<_> = call
            .target
            .as_deref()
            .into_iter()
            .chain(&call.args)
            .collect();
        match (call.func_name.as_str(), &operands[..]) {
            (INDEX | OPT_INDEX | OPT_SELECT, [container, key]) => {
                self.uses(key, &one_of(container));
                let step = match &key.expr {
                    Expr::Literal(LiteralValue::String(key)) => Selector::key(key.inner()),
                    Expr::Literal(_) => Selector::Item,
                    _ => Selector::Any,
                };
                let part = self.visit(container)?.then(step);
                self.touch(Some(&part), false);
                return Some(part);
            }
            ("orValue", [optional, default]) => {
                self.uses(default, &Usage::Whole);
                return self.visit(optional);
            }
            ("value", [optional]) => return self.visit(optional),
            ("hasValue", [optional]) => drop(self.visit(optional)),
            ("size", [sized]) => {
                let part = self.visit(sized);
                self.touch(
                    part.clone().map(|it| it.then(Selector::Any)).as_ref(),
                    false,
                );
                self.note(part, &Usage::Counted);
            }
            (EQUALS | NOT_EQUALS, [left, right]) => {
                self.uses(left, &compared([*right]));
                self.uses(right, &compared([*left]));
            }
            (IN, [item, container]) => {
                self.uses(item, &one_of(container));
                // In a map it looks only at the keys, which are never withheld.
                let items = self.visit(container).map(|part| part.then(Selector::Item));
                self.note(items, &compared([*item]));
            }
            _ => {
                for operand in operands {
                    self.uses(operand, &Usage::Whole);
                }
            }
        }
        None
    }
}

fn sides(entry: &EntryExpr) -> Vec<&IdedExpr> {
    match entry {
        EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
        EntryExpr::StructField(field) => vec![&field.value],
    }
}

/// The use of a value that is looked up in `container`.
fn one_of(container: &IdedExpr) -> Usage {
    match &container.expr {
        Expr::List(list) => compared(&list.elements),
        Expr::Map(map) => compared(map.entries.iter().map(|entry| sides(&entry.expr)[0])),
        _ => Usage::Whole,
    }
}

/// The use of a value that is compared with each of `others`.
fn compared<'a>(others: impl IntoIterator<Item = &'a IdedExpr>) -> Usage {
    let mut literals = Vec::new();
    for other in others {
        match &other.expr {
            Expr::Literal(LiteralValue::String(text)) => literals.push(text.inner().into()),
            // Neither is ever withheld.
            Expr::Literal(LiteralValue::Boolean(_) | LiteralValue::Null) => {}
            _ => return Usage::Whole,
        }
    }
    Usage::Compared(literals)
}

/// Where a part lies in the objects that history stores.
fn paths(Part(root, steps): Part) -> Vec<(ReadObject, Vec<Selector>)> {
    match root {
        Root::Rule(Variable::Object) | Root::Policy(Input::Object) => {
            vec![(ReadObject::Pod, steps)]
        }
        Root::Rule(Variable::Runner) => vec![(ReadObject::Runner, steps)],
        Root::Policy(Input::NamespaceObject) => vec![(ReadObject::Namespace, steps)],
        Root::Rule(Variable::Container) => {
            let path = |list| {
                [
                    &[Selector::key("spec"), Selector::key(list), Selector::Item],
                    &steps[..],
                ]
                .concat()
            };
            CONTAINER_LISTS
                .map(|list| (ReadObject::Pod, path(list)))
                .into()
        }
        Root::Rule(Variable::Env) => {
            let variable = match steps.into_iter().next() {
                Some(Selector::Key(name)) => Selector::Named(name),
                // Going through a map gives its keys.
                Some(Selector::Item) => return Vec::new(),
                _ => Selector::Item,
            };
            vec![(
                ReadObject::Pod,
                [Selector::to_env(), vec![variable, Selector::key("value")]].concat(),
            )]
        }
        _ => Vec::new(),
    }
}
