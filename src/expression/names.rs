//! The names that an expression may use, and what to say about any other.

use std::ops::RangeInclusive;

use super::Variable;
use super::error::{Mistake, one_line};

const JOB_FIELDS: [&str; 5] = ["repository", "workflow", "workflowRef", "name", "runId"];

/// What `type(x)` can be compared with.
pub const TYPES: [&str; 11] = [
    "bool",
    "bytes",
    "double",
    "int",
    "list",
    "map",
    "null_type",
    "optional_type",
    "string",
    "type",
    "uint",
];

/// What stands before the dot of a qualified function.
pub const NAMESPACES: [&str; 3] = ["lists", "optional", "strings"];

/// A name, and how many arguments it takes.
pub type Signature = (&'static str, RangeInclusive<usize>);

/// Called as `f(x)`. Macros are listed too, here and below, so that they can be suggested.
pub const FUNCTIONS: &[Signature] = &[
    ("bool", 1..=1),
    ("bytes", 1..=1),
    ("double", 1..=1),
    ("dyn", 1..=1),
    ("has", 1..=1),
    ("int", 1..=1),
    ("labelValue", 1..=1),
    ("lists.range", 1..=1),
    ("matches", 2..=2),
    ("optional.none", 0..=0),
    ("optional.of", 1..=1),
    ("optional.ofNonZeroValue", 1..=1),
    ("size", 1..=1),
    ("string", 1..=1),
    ("strings.quote", 1..=1),
    ("type", 1..=1),
    ("uint", 1..=1),
];

/// Called as `x.f()`.
pub const METHODS: &[Signature] = &[
    ("all", 2..=2),
    ("charAt", 1..=1),
    ("contains", 1..=1),
    ("distinct", 0..=0),
    ("endsWith", 1..=1),
    ("exists", 2..=2),
    ("existsOne", 2..=2),
    ("exists_one", 2..=2),
    ("filter", 2..=2),
    ("find", 1..=1),
    ("findAll", 1..=2),
    ("flatten", 0..=1),
    ("format", 1..=1),
    ("hasValue", 0..=0),
    ("indexOf", 1..=2),
    ("isSorted", 0..=0),
    ("join", 0..=1),
    ("lastIndexOf", 1..=2),
    ("lowerAscii", 0..=0),
    ("map", 2..=3),
    ("matches", 1..=1),
    ("max", 0..=0),
    ("min", 0..=0),
    ("optFlatMap", 2..=2),
    ("optMap", 2..=2),
    ("or", 1..=1),
    ("orValue", 1..=1),
    ("replace", 2..=3),
    ("reverse", 0..=0),
    ("size", 0..=0),
    ("slice", 2..=2),
    ("sort", 0..=0),
    ("sortBy", 2..=2),
    ("split", 1..=2),
    ("startsWith", 1..=1),
    ("substring", 1..=2),
    ("sum", 0..=0),
    ("trim", 0..=0),
    ("upperAscii", 0..=0),
    ("value", 0..=0),
];

/// The Jaro similarity above which a name is taken for a misspelling of another.
const MIN_SIMILARITY: f64 = 0.75;

pub fn unknown_variable(name: &str, locals: &[String]) -> Mistake {
    let variables = Variable::ALL.map(Variable::name);
    // Those that macros make up start with a symbol.
    let locals = locals.iter().filter(|local| !local.starts_with(['@', '#']));
    let help = suggestion(name, locals.map(String::as_str).chain(variables))
        .unwrap_or_else(|| format!("the variables are {}", variables.join(", ")));
    Mistake::new(format!("unknown variable `{}`", one_line(name))).with_help(help)
}

pub fn check_job_field(field: &str) -> Result<(), Mistake> {
    if JOB_FIELDS.contains(&field) {
        return Ok(());
    }
    let help = suggestion(field, JOB_FIELDS.into_iter())
        .unwrap_or_else(|| format!("its fields are {}", JOB_FIELDS.join(", ")));
    Err(Mistake::new(format!("`job` has no field `{}`", one_line(field))).with_help(help))
}

pub fn check_call(name: &str, is_method: bool, arguments: usize) -> Result<(), Mistake> {
    let (table, other_table, other_form) = if is_method {
        (METHODS, FUNCTIONS, format!("{name}(x)"))
    } else {
        (FUNCTIONS, METHODS, format!("x.{name}(...)"))
    };
    match table.iter().find(|(known, _)| *known == name) {
        Some((_, takes)) if takes.contains(&arguments) => Ok(()),
        Some((_, takes)) => {
            let takes = match (takes.start(), takes.end()) {
                (1, 1) => "1 argument".to_owned(),
                (least, most) if least == most => format!("{least} arguments"),
                (least, most) => format!("{least} or {most} arguments"),
            };
            Err(Mistake::new(format!(
                "`{name}` takes {takes}, not {arguments}"
            )))
        }
        None => Err(Mistake {
            message: format!("unknown function `{}`", one_line(name)),
            help: if other_table.iter().any(|(known, _)| *known == name) {
                Some(format!("write it as `{other_form}`"))
            } else {
                suggestion(name, table.iter().map(|(known, _)| *known))
            },
        }),
    }
}

fn suggestion<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<String> {
    let name = name.to_lowercase();
    known
        .map(|known| (strsim::jaro(&name, &known.to_lowercase()), known))
        .filter(|(similarity, _)| *similarity > MIN_SIMILARITY)
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, known)| format!("did you mean `{known}`?"))
}
