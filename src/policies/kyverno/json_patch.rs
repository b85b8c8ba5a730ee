//! `patchesJson6902`: a JSON Patch that may hold variables.

use serde_json::Value;

use super::error::Error;
use super::scope::Scope;
use super::source::{Excerpt, Loaded};
use super::template::Template;
use crate::policies::json_patch::{Dialect, Operation};

#[derive(Debug)]
pub struct JsonPatch(Template);

impl JsonPatch {
    pub fn load(source: &Excerpt<'_>) -> Loaded<Self> {
        let template = Template::load_yaml(source)?;
        if let Some(outline) = template.outline("/") {
            let Value::Array(entries) = outline else {
                return Err(source.error("expected a list of JSON Patch operations"));
            };
            // What a variable will give can be checked only when it does.
            let known = |entry: &Value| entry != "/" && entry["op"] != "/";
            for (index, entry) in entries.iter().enumerate().filter(|(_, e)| known(e)) {
                Operation::read(entry, Dialect::Kyverno)
                    .map_err(|cause| source.error(format!("operation {}: {cause}", index + 1)))?;
            }
        }
        Ok(Self(template))
    }

    pub fn apply(&self, scope: Scope<'_>, pod: &mut Value) -> Result<(), Error> {
        let Value::Array(entries) = self.0.render(scope)? else {
            return Err(Error::ReadPatch);
        };
        for (number, entry) in (1..).zip(&entries) {
            let failed = |cause| Error::Patch { number, cause };
            scope.budget().check()?;
            let operation = Operation::read(entry, Dialect::Kyverno).map_err(failed)?;
            if let Some(value) = operation.take(pod, scope.writes()).map_err(failed)? {
                scope.budget().spend_on(&value, operation.path.len())?;
                operation.put(pod, value, scope.writes()).map_err(failed)?;
            }
        }
        Ok(())
    }
}
