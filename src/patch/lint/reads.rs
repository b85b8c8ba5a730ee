//! Fields that an expression reads, and that its variable can never have.

use super::resources;
use crate::{
    expression::Variable,
    patch::schema::{POD, Shape},
    text::{
        diagnostic::{Diagnostic, Diagnostics, did_you_mean},
        yaml::Trail,
    },
};

/// What is kept of a runner's metadata.
const RUNNER_METADATA: [&str; 5] = ["name", "namespace", "uid", "labels", "annotations"];

/// `keys` is a path under `variable`, in which `*` stands for an index.
pub fn check(variable: Variable, keys: &[&str], at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let root = match (variable, keys) {
        (Variable::Requests | Variable::Limits, [resource, ..]) => {
            return resources::check_name(resource, at, diagnostics);
        }
        (Variable::Object | Variable::Runner, ["apiVersion" | "kind", ..])
        | (Variable::Object, ["status", ..]) => return,
        (Variable::Object | Variable::Runner, _) => &POD,
        (Variable::Container, _) => POD.at(&["spec", "containers"]).item(),
        _ => return,
    };
    let mut shape = root;
    for (depth, key) in keys.iter().enumerate() {
        let known: Vec<_> = match (variable, &keys[..depth], shape) {
            (_, _, Shape::Any) => return,
            (_, _, Shape::Map(inner)) => {
                shape = inner;
                continue;
            }
            (_, _, Shape::List(inner)) if *key == "*" => {
                shape = inner;
                continue;
            }
            (Variable::Runner, ["metadata"], _) => RUNNER_METADATA.to_vec(),
            _ => shape.field_names().collect(),
        };
        if let Some(inner) = shape.field(key).filter(|_| known.contains(key)) {
            shape = inner;
            continue;
        }
        let owner = [&[variable.name()], &keys[..depth]]
            .concat()
            .join(".")
            .replace(".*", "[]");
        let help = did_you_mean(key, known.iter().copied())
            .or_else(|| {
                Some(format!(
                    "it is at `{}.{}`",
                    variable.name(),
                    root.home_of(key).filter(|_| known != RUNNER_METADATA)?
                ))
            })
            .unwrap_or_else(|| match known[..] {
                [] => format!("it is {}", shape.expected()),
                _ => format!("its fields are {}", known.join(", ")),
            });
        let message = format!(
            "`{}` has no field `{}`",
            owner.escape_debug(),
            key.escape_debug()
        );
        return diagnostics.push(Diagnostic::never_works(at, message).help(help));
    }
}
