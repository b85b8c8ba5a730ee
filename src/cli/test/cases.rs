//! Users' own test cases: a pod, what is known about it, and what must result.

use std::{
    borrow::Cow,
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cli::input::{self, Error},
    engine::{
        Ruling, Verdict,
        offline::scenario::{Given, Scenario},
    },
    expression::{Scope, Variable},
    model::{facts::Job, pod},
    patch::{
        merge::{Compiler, Context, Patch},
        schema::{Dialect, Reader, Shape},
    },
    rules::OneOrMany,
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        glob::WILDCARDS,
        json::Json,
        yaml::{Node, Trail},
    },
};

const DEFAULT_POD: &str = "workflow-0.8";

static SHAPE: LazyLock<Shape> = LazyLock::new(Shape::of::<SuiteSpec>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct SuiteSpec {
    rules_from: Option<OneOrMany<PathBuf>>,
    cases: Vec<CaseSpec>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct CaseSpec {
    name: String,
    /// A built-in pod, a file, or the object itself.
    pod: Option<Value>,
    runner: Option<Value>,
    /// The Namespace and ConfigMaps that rules read: files, or the objects themselves.
    context: Option<Value>,
    namespace: Option<String>,
    scale_set: Option<String>,
    node: Option<String>,
    #[serde(default)]
    job: Job,
    #[serde(default)]
    env: BTreeMap<String, String>,
    #[serde(default)]
    #[schemars(!default)]
    expect: ExpectSpec,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ExpectSpec {
    pod: Option<Value>,
    #[serde(default)]
    unchanged: bool,
    denied: Option<String>,
    warnings: Option<OneOrMany<String>>,
}

pub struct Suite {
    /// Empty where the rules are those beside the cases.
    pub rules_from: Vec<PathBuf>,
    pub cases: Vec<Case>,
}

pub struct Case {
    pub name: String,
    pub scenario: Scenario,
    expected: Expected,
    /// Each must be part of a warning. An empty list means that there are none.
    warnings: Option<Vec<String>>,
}

enum Expected {
    /// The result has this part if merging it in changes nothing.
    Part {
        patch: Patch,
        containers: Vec<String>,
    },
    Unchanged,
    Denied(String),
}

pub enum Mismatch {
    Said(String),
    Differs { got: Value, wanted: Value },
}

impl Suite {
    /// Paths are relative to `folder`.
    pub fn compile(document: &Node, folder: &Path, diagnostics: &mut Diagnostics) -> Option<Self> {
        let spec: SuiteSpec = Reader::read(document, &SHAPE, &Trail::Root, diagnostics)?;
        let (nodes, at) = (document.get("cases")?.items(), Trail::Root.key("cases"));
        let cases = spec.cases.into_iter().zip(nodes).enumerate();
        let cases = cases
            .filter_map(|(index, (case, node))| {
                Case::compile(case, node, folder, &at.index(index), diagnostics)
            })
            .collect();
        Some(Self {
            rules_from: OneOrMany::flatten(spec.rules_from)
                .iter()
                .map(|path| folder.join(path))
                .collect(),
            cases,
        })
    }
}

/// `given` is a file, an object, or a list of those.
fn objects(given: Option<Value>, folder: &Path) -> Result<Vec<Value>, Error> {
    match given {
        Some(Value::String(path)) => input::read(Path::new(&path), folder),
        Some(Value::Array(items)) => {
            let each = items.into_iter().map(|item| objects(Some(item), folder));
            Ok(each.collect::<Result<Vec<_>, _>>()?.concat())
        }
        object => Ok(Vec::from_iter(object)),
    }
}

impl Case {
    fn compile(
        spec: CaseSpec,
        node: &Node,
        folder: &Path,
        at: &Trail<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let CaseSpec {
            name,
            pod,
            runner,
            context,
            namespace,
            scale_set,
            node: node_name,
            job,
            env,
            expect,
        } = spec;
        let scenario = || -> Result<_, Error> {
            let input = match pod.unwrap_or(DEFAULT_POD.into()) {
                Value::String(path) => input::read_one(Path::new(&path), folder)?,
                object => object,
            };
            Ok(Scenario::new(
                input,
                Given {
                    objects: objects(runner, folder)?,
                    context: objects(context, folder)?,
                    now: Some(std::time::SystemTime::now()),
                    namespace,
                    scale_set,
                    node: node_name,
                    job,
                    env,
                },
            )?)
        };
        let scenario =
            scenario().map_err(|error| diagnostics.push(Diagnostic::error(at, error.to_string())));
        let at = at.key("expect");
        let expected = match (expect.pod, expect.unchanged, expect.denied) {
            (Some(part), false, None) if part.entries().next().is_some() => {
                let dialect = Dialect {
                    directives: true,
                    ..Dialect::POD
                };
                let mut compiler = Compiler::new(dialect, diagnostics);
                compiler.lints = false;
                let patch = compiler.pod(node.get("expect")?.get("pod")?, &at.key("pod"))?;
                let selected = pod::containers(&part)
                    .filter(|entry| entry["$patch"] != "delete")
                    .filter_map(|entry| entry["name"].text().strip_prefix('$'));
                let containers = selected
                    .filter(|name| *name != "services" && !name.contains(WILDCARDS))
                    .map(str::to_owned)
                    .collect();
                Expected::Part { patch, containers }
            }
            (None, true, None) => Expected::Unchanged,
            (None, false, Some(message)) => Expected::Denied(message),
            _ => {
                diagnostics.push(Diagnostic::error(&at, "a case expects exactly one thing").advise("give `pod:` with part of a Pod, `unchanged: true`, or `denied:` with part of the message"));
                return None;
            }
        };
        Some(Self {
            name,
            scenario: scenario.ok()?,
            expected,
            warnings: expect.warnings.map(|warnings| warnings.0),
        })
    }

    pub fn judge(&self, outcome: &Ruling<'_>) -> Result<(), Mismatch> {
        let said = |text: &str| Err(Mismatch::Said(text.to_owned()));
        match (&self.expected, &outcome.verdict) {
            (Expected::Denied(part), Verdict::Denied(denial))
                if denial.to_string().contains(part) => {}
            (Expected::Denied(part), _) => {
                return said(&format!("expected a denial that says {part:?}"));
            }
            (_, Verdict::Denied(_)) => return said("expected the pod to be admitted"),
            (Expected::Unchanged, Verdict::Unchanged) => {}
            (Expected::Unchanged, Verdict::Changed(got)) => {
                return Err(Mismatch::Differs {
                    got: got.clone(),
                    wanted: self.scenario.object.clone(),
                });
            }
            (Expected::Part { patch, containers }, Verdict::Changed(got)) => {
                self.has_part(got, patch, containers)?;
            }
            (Expected::Part { patch, containers }, Verdict::Unchanged) => {
                self.has_part(&self.scenario.object, patch, containers)?;
            }
        }
        match self.warnings.as_deref() {
            Some([]) if !outcome.warnings.is_empty() => said("expected no warnings"),
            Some(parts)
                if let Some(part) = parts.iter().find(|part| {
                    !outcome
                        .warnings
                        .iter()
                        .any(|warning| warning.contains(*part))
                }) =>
            {
                said(&format!("expected a warning that says {part:?}"))
            }
            _ => Ok(()),
        }
    }

    fn has_part(&self, got: &Value, part: &Patch, containers: &[String]) -> Result<(), Mismatch> {
        // A selector that selects nothing changes nothing, and would pass.
        if let Some(name) = containers
            .iter()
            .find(|name| pod::container(got, name).is_null())
        {
            return Err(Mismatch::Said(format!(
                "expected a container called {name}"
            )));
        }
        let arrived = self.scenario.object["spec"]["containers"]
            .items()
            .iter()
            .map(|container| container["name"].text());
        let services: HashSet<_> = arrived.filter(|name| *name != pod::JOB_CONTAINER).collect();
        let mut wanted = got.clone();
        part.merge_into(
            &mut wanted,
            Context {
                scope: &NoVariables,
                services: &services,
                writes: None,
            },
        )
        .map_err(|error| Mismatch::Said(error.to_string()))?;
        if wanted == *got {
            Ok(())
        } else {
            Err(Mismatch::Differs {
                got: got.clone(),
                wanted,
            })
        }
    }
}

struct NoVariables;

impl Scope for NoVariables {
    fn variable(&self, _: Variable) -> Option<Cow<'_, Value>> {
        None
    }
}
