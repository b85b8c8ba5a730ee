//! What can go wrong, at load and on a pod.

use cel::ExecutionError;

use crate::model::budget::Exceeded;

/// Enough of an expression to recognise it in a log line or an admission warning.
const MAX_QUOTED_CHARS: usize = 120;

/// Why an expression cannot be loaded. Each field is one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CompileError {
    pub message: String,
    pub help: Option<String>,
}

impl CompileError {
    pub(super) fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: None,
        }
    }

    pub(super) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.help = Some(help.into());
        self
    }
}

impl From<Exceeded> for CompileError {
    fn from(limit: Exceeded) -> Self {
        Self::new(format!("loading these rules passes {limit}"))
    }
}

/// Why an expression failed on a pod. It holds no value from the pod, so it can be logged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("cannot evaluate `{expression}`: {cause}")]
pub struct Error {
    expression: String,
    cause: Cause,
}

impl Error {
    pub(super) fn new(source: &str, cause: Cause) -> Self {
        Self {
            expression: one_line(source),
            cause,
        }
    }

    /// An operator or function got a value of a type that it does not take.
    pub fn is_of_types(&self) -> bool {
        matches!(self.cause, Cause::Types(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("it costs more than an expression may")]
    OverBudget,
    #[error("its result is larger than 1 MiB")]
    ResultTooLarge,
    #[error("`{0}` is not known for this pod")]
    Unavailable(String),
    #[error("no such key `{0}`; test for it with has(), or use `.?` and orValue()")]
    NoSuchKey(String),
    #[error("a map lacks the key that was computed for it; test for it with `in`")]
    NoSuchComputedKey,
    #[error("{0}")]
    Types(String),
    #[error("{0}")]
    Operation(&'static str),
    #[error("{function}() {problem}")]
    Function {
        function: String,
        problem: &'static str,
    },
    #[error("a precondition must be true or false, but this is {0}")]
    NotBoolean(&'static str),
    #[error("only a string, a number or a boolean can stand inside text, but this is {0}")]
    NotText(&'static str),
    #[error("its result holds {0}")]
    NotJson(&'static str),
}

impl Cause {
    /// Keeps only names and types: the interpreter's own messages print operands.
    pub fn redacted(error: &ExecutionError, source: &str) -> Self {
        use ExecutionError as E;
        match error {
            E::UndeclaredReference(name) => Self::Unavailable(name.to_string()),
            E::NoSuchKey(key) if spells(source, key) => Self::NoSuchKey(one_line(key)),
            E::NoSuchKey(_) => Self::NoSuchComputedKey,
            E::NoSuchOverload(overload) => Self::Types(format!(
                "`{}` does not apply to ({})",
                overload.function().replace(['_', '@'], ""),
                overload.argument_types().join(", "),
            )),
            E::UnexpectedType { got, want } => Self::Types(format!("expected {want}, found {got}")),
            E::UnsupportedBinaryOperator(operator, left, right) => Self::Types(format!(
                "`{}` does not apply to ({}, {})",
                symbol(operator),
                left.type_of(),
                right.type_of(),
            )),
            E::ValuesNotComparable(left, right) => Self::Types(format!(
                "cannot compare {} with {}",
                left.type_of(),
                right.type_of(),
            )),
            E::FunctionError { function, .. } => Self::Function {
                function: function.clone(),
                problem: problem_in(function),
            },
            E::DivisionByZero(_) | E::RemainderByZero(_) => Self::Operation("division by zero"),
            E::Overflow(..) => Self::Operation("a number overflows"),
            E::IndexOutOfBounds(_) => Self::Operation("an index is outside its list"),
            E::DuplicateKey(_) => Self::Operation("a map repeats a key"),
            E::UnsupportedKeyType(_) => {
                Self::Operation("a key must be a string, an integer or a boolean")
            }
            _ => Self::Operation("an operand has the wrong type"),
        }
    }
}

/// Whether `key` stands in `source` as a field or a string, and so is the rule's own text.
fn spells(source: &str, key: &str) -> bool {
    let in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    source.match_indices(key).any(|(start, _)| {
        source[..start].ends_with(['.', '?', '\'', '"'])
            && !source[start + key.len()..].starts_with(in_name)
    })
}

fn symbol(operator: &str) -> &str {
    match operator {
        "add" => "+",
        "sub" => "-",
        "mul" => "*",
        "div" => "/",
        "rem" => "%",
        other => other,
    }
}

fn problem_in(function: &str) -> &'static str {
    match function {
        "bool" | "double" | "int" | "string" | "uint" => "cannot convert its argument",
        "charAt" | "indexOf" | "lastIndexOf" | "slice" | "substring" => {
            "was given an index that is out of range"
        }
        "asInteger" => "needs a whole number that fits an integer; test with isInteger()",
        "cidr" => "was given text that is not a network; test with isCIDR()",
        "image" => "was given text that is not an image; test with isImage()",
        "ip" => "was given text that is not an IP address; test with isIP()",
        "quantity" => "was given text that is not a quantity; test with isQuantity()",
        "semver" => "was given text that is not a version; test with isSemver()",
        "url" => "was given text that is not a URL; test with isURL()",
        "regex.extract" | "regex.extractAll" => "takes a pattern with at most one group",
        "regex.replace" => "has a `\\` in its replacement that is not `\\\\` or a group's number",
        "format" => "has clauses that do not fit its arguments",
        "isSorted" | "sort" | "sortBy" => "needs items that can be compared",
        "max" | "min" => "needs at least one item, and items that can be compared",
        "sum" => "needs numbers",
        "value" => "was called on an empty optional",
        _ => "cannot use its arguments",
    }
}

/// `text` on one line of moderate length.
pub fn one_line(text: &str) -> String {
    let mut chars = text
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .flat_map(|word| std::iter::once(' ').chain(word.chars()))
        .skip(1);
    let mut line: String = chars.by_ref().take(MAX_QUOTED_CHARS).collect();
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}
