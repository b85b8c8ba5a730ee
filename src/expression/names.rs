//! The names that an expression may use, and what to say about any other.

use std::ops::RangeInclusive;

use super::Variable;
use super::compiler::{Dialect, Root};
use super::error::{CompileError, one_line};

const JOB_FIELDS: [&str; 10] = [
    "repository",
    "workflow",
    "workflowRef",
    "name",
    "runId",
    "isPullRequest",
    "ref",
    "event",
    "attempt",
    "actor",
];

/// What an expression needs that reads this field of the job, or with `None` all that ARC knows of it.
pub fn part_of_job(field: Option<&str>) -> Option<Variable> {
    match field {
        Some("repository" | "runId" | "isPullRequest") => None,
        Some("ref" | "event" | "attempt" | "actor") => Some(Variable::JobReport),
        _ => Some(Variable::JobName),
    }
}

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
pub const NAMESPACES: [&str; 9] = [
    "base64",
    "ip",
    "jsonpatch",
    "lists",
    "math",
    "optional",
    "regex",
    "sets",
    "strings",
];

/// The libraries of Kubernetes and Kyverno that send requests, and whom they ask.
const NETWORK: [(&str, &str); 5] = [
    ("authorizer", "the API server"),
    ("globalContext", "Kyverno's cache of the cluster"),
    ("http", "a server"),
    ("image", "a registry"),
    ("resource", "the API server"),
];

/// A name, and how many arguments it takes.
pub type Signature = (&'static str, RangeInclusive<usize>);

/// Called as `f(x)`. Macros are listed too, here and below, so that they can be suggested.
pub const FUNCTIONS: &[Signature] = &[
    ("base64.decode", 1..=1),
    ("base64.encode", 1..=1),
    ("bool", 1..=1),
    ("bytes", 1..=1),
    ("cidr", 1..=1),
    ("double", 1..=1),
    ("dyn", 1..=1),
    ("has", 1..=1),
    ("image", 1..=1),
    ("int", 1..=1),
    ("ip", 1..=1),
    ("ip.isCanonical", 1..=1),
    ("isCIDR", 1..=1),
    ("isIP", 1..=1),
    ("isImage", 1..=1),
    ("isQuantity", 1..=1),
    ("isSemver", 1..=2),
    ("isURL", 1..=1),
    ("jsonpatch.escapeKey", 1..=1),
    ("labelValue", 1..=1),
    ("lists.range", 1..=1),
    ("matches", 2..=2),
    ("math.abs", 1..=1),
    ("math.ceil", 1..=1),
    ("math.floor", 1..=1),
    ("math.round", 1..=1),
    ("math.sign", 1..=1),
    ("math.sqrt", 1..=1),
    ("math.trunc", 1..=1),
    ("optional.none", 0..=0),
    ("optional.of", 1..=1),
    ("optional.ofNonZeroValue", 1..=1),
    ("parseImageReference", 1..=1),
    ("quantity", 1..=1),
    ("regex.extract", 2..=2),
    ("regex.extractAll", 2..=2),
    ("regex.replace", 3..=4),
    ("semver", 1..=2),
    ("sets.contains", 2..=2),
    ("sets.equivalent", 2..=2),
    ("sets.intersects", 2..=2),
    ("sign", 1..=1),
    ("size", 1..=1),
    ("string", 1..=1),
    ("strings.quote", 1..=1),
    ("type", 1..=1),
    ("uint", 1..=1),
    ("url", 1..=1),
];

/// Called as `x.f()`.
pub const METHODS: &[Signature] = &[
    ("add", 1..=1),
    ("all", 2..=3),
    ("asApproximateFloat", 0..=0),
    ("asInteger", 0..=0),
    ("charAt", 1..=1),
    ("compareTo", 1..=1),
    ("contains", 1..=1),
    ("containsCIDR", 1..=1),
    ("containsDigest", 0..=0),
    ("containsIP", 1..=1),
    ("digest", 0..=0),
    ("distinct", 0..=0),
    ("endsWith", 1..=1),
    ("exists", 2..=3),
    ("existsOne", 2..=3),
    ("exists_one", 2..=3),
    ("family", 0..=0),
    ("filter", 2..=2),
    ("find", 1..=1),
    ("findAll", 1..=2),
    ("first", 0..=0),
    ("flatten", 0..=1),
    ("format", 1..=1),
    ("getEscapedPath", 0..=0),
    ("getHost", 0..=0),
    ("getHostname", 0..=0),
    ("getPort", 0..=0),
    ("getQuery", 0..=0),
    ("getScheme", 0..=0),
    ("hasValue", 0..=0),
    ("identifier", 0..=0),
    ("indexOf", 1..=2),
    ("ip", 0..=0),
    ("isGlobalUnicast", 0..=0),
    ("isGreaterThan", 1..=1),
    ("isInteger", 0..=0),
    ("isLessThan", 1..=1),
    ("isLinkLocalMulticast", 0..=0),
    ("isLinkLocalUnicast", 0..=0),
    ("isLoopback", 0..=0),
    ("isSorted", 0..=0),
    ("isUnspecified", 0..=0),
    ("join", 0..=1),
    ("last", 0..=0),
    ("lastIndexOf", 1..=2),
    ("lowerAscii", 0..=0),
    ("major", 0..=0),
    ("map", 2..=3),
    ("masked", 0..=0),
    ("matches", 1..=1),
    ("max", 0..=0),
    ("min", 0..=0),
    ("minor", 0..=0),
    ("optFlatMap", 2..=2),
    ("optMap", 2..=2),
    ("or", 1..=1),
    ("orValue", 1..=1),
    ("patch", 0..=0),
    ("prefixLength", 0..=0),
    ("registry", 0..=0),
    ("replace", 2..=3),
    ("repository", 0..=0),
    ("reverse", 0..=0),
    ("sign", 0..=0),
    ("size", 0..=0),
    ("slice", 2..=2),
    ("sort", 0..=0),
    ("sortBy", 2..=2),
    ("split", 1..=2),
    ("startsWith", 1..=1),
    ("sub", 1..=1),
    ("substring", 1..=2),
    ("sum", 0..=0),
    ("tag", 0..=0),
    ("transformList", 3..=4),
    ("transformMap", 3..=4),
    ("transformMapEntry", 3..=4),
    ("trim", 0..=0),
    ("upperAscii", 0..=0),
    ("value", 0..=0),
];

/// The Jaro similarity above which a name is taken for a misspelling of another.
const MIN_SIMILARITY: f64 = 0.75;

pub fn refuse_network(name: &str) -> Result<(), CompileError> {
    match NETWORK.iter().find(|(library, _)| *library == name) {
        Some((_, asked)) => Err(CompileError::new(format!(
            "the library `{name}` is not supported: it asks {asked}"
        ))
        .with_help("podtailor answers from memory, and sends no request during an admission; a policy reads the pod's Namespace as `namespaceObject`")),
        None => Ok(()),
    }
}

pub fn unknown_variable(name: &str, locals: &[String], dialect: Dialect<'_>) -> CompileError {
    let mut variables: Vec<_> = dialect.roots().into_iter().map(Root::name).collect();
    if let Dialect::Policy(_) = dialect {
        variables.push("variables.NAME");
    }
    // Those that macros make up start with a symbol.
    let locals = locals.iter().filter(|local| !local.starts_with(['@', '#']));
    let help = suggestion(
        name,
        locals.map(String::as_str).chain(variables.iter().copied()),
    )
    .unwrap_or_else(|| format!("the variables are {}", variables.join(", ")));
    CompileError::new(format!("unknown variable `{}`", one_line(name))).with_help(help)
}

pub fn check_job_field(field: &str) -> Result<(), CompileError> {
    if JOB_FIELDS.contains(&field) {
        return Ok(());
    }
    let help = suggestion(field, JOB_FIELDS.into_iter())
        .unwrap_or_else(|| format!("its fields are {}", JOB_FIELDS.join(", ")));
    Err(CompileError::new(format!("`job` has no field `{}`", one_line(field))).with_help(help))
}

pub fn check_call(name: &str, is_method: bool, arguments: usize) -> Result<(), CompileError> {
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
            Err(CompileError::new(format!(
                "`{name}` takes {takes}, not {arguments}"
            )))
        }
        None => Err(CompileError {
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
