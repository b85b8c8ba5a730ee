//! `patchesJson6902`, which in Kyverno is more lenient than the RFC: `add` makes the parents that it
//! needs, `remove` of what is not there succeeds, and a negative index counts from the end.

use serde_json::Value;

use super::budget::Budget;
use super::error::Error;
use super::scope::Scope;
use super::source::{Loaded, Source};
use super::template::Template;
use super::value;
use crate::policies::pointer::{self, Path, add, find, remove};

const NO_PATH: &str = "its path is not in the pod";
const NO_SOURCE: &str = "its `from` is not in the pod";

#[derive(Debug)]
pub struct JsonPatch(Template);

enum Operation<'a> {
    Add(&'a Value),
    Replace(&'a Value),
    Test(&'a Value),
    Remove,
    Move(Path),
    Copy(Path),
}

impl JsonPatch {
    pub fn load(source: &Source<'_>) -> Loaded<Self> {
        let template = Template::load_yaml(source)?;
        if let Some(outline) = template.outline("/") {
            let Value::Array(entries) = outline else {
                return Err(source.error("expected a list of JSON Patch operations"));
            };
            // What a variable will give can be checked only when it does.
            let known = |entry: &Value| entry != "/" && entry["op"] != "/";
            for (index, entry) in entries.iter().enumerate().filter(|(_, e)| known(e)) {
                read(entry)
                    .map_err(|cause| source.error(format!("operation {}: {cause}", index + 1)))?;
            }
        }
        Ok(Self(template))
    }

    pub fn apply(&self, scope: Scope<'_>, pod: &mut Value) -> Result<(), Error> {
        let Value::Array(entries) = self.0.render(scope)? else {
            return Err(Error::ReadPatch);
        };
        for (index, entry) in entries.iter().enumerate() {
            let note = |pod: &Value, field| {
                if let Some(pointer) = entry[field].as_str() {
                    scope.writes().note_pointer(pod, pointer);
                }
            };
            match entry["op"].as_str() {
                Some("remove") => note(pod, "path"),
                Some("move") => note(pod, "from"),
                _ => {}
            }
            apply(entry, index + 1, pod, scope.budget())?;
            if entry["op"] != "remove" && entry["op"] != "test" {
                note(pod, "path");
            }
        }
        Ok(())
    }
}

fn read(entry: &Value) -> Result<(Operation<'_>, Path), &'static str> {
    let value = entry.get("value").ok_or("`value` is missing");
    let from = || {
        pointer::parse(&entry["from"]).ok_or("`from` must be a JSON Pointer, which begins with /")
    };
    let operation = match entry["op"].as_str() {
        Some("add") => Operation::Add(value?),
        Some("replace") => Operation::Replace(value?),
        Some("test") => Operation::Test(&entry["value"]),
        Some("remove") => Operation::Remove,
        Some("move") => Operation::Move(from()?),
        Some("copy") => Operation::Copy(from()?),
        _ => return Err("`op` must be add, remove, replace, move, copy or test"),
    };
    let path = pointer::parse(&entry["path"])
        .ok_or("`path` must be a JSON Pointer, which begins with /")?;
    Ok((operation, path))
}

fn apply(entry: &Value, number: usize, pod: &mut Value, budget: &Budget) -> Result<(), Error> {
    let failed = |cause| Error::Patch { number, cause };
    budget.check()?;
    let (operation, path) = read(entry).map_err(failed)?;
    let addition = match operation {
        Operation::Add(value) => value.clone(),
        Operation::Move(from) => remove(pod, &from).ok_or(failed(NO_SOURCE))?,
        Operation::Copy(from) => find(pod, &from).ok_or(failed(NO_SOURCE))?.clone(),
        Operation::Replace(value) => {
            budget.spend_on(value, path.len())?;
            *find(pod, &path).ok_or(failed(NO_PATH))? = value.clone();
            return Ok(());
        }
        Operation::Remove => {
            remove(pod, &path);
            return Ok(());
        }
        Operation::Test(expected) => {
            let found = find(pod, &path).map_or(&Value::Null, |found| found);
            let passed = value::equal(found, expected);
            return passed.then_some(()).ok_or(failed("its test does not hold"));
        }
    };
    budget.spend_on(&addition, path.len())?;
    add(pod, &path, addition).ok_or(failed(NO_PATH))
}
