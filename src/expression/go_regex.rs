//! Go's regular expressions, which both CEL and Kyverno use: how they are compiled, and what they cost.

pub mod caseless;

use regex_automata::nfa::thompson::{self, BuildError, WhichCaptures, pikevm::PikeVM};
use regex_automata::util::syntax;

const STEPS_PER_STATE: usize = 300;
const BYTES_PER_STATE: usize = 32;
/// Setting up a search costs as much as reading this much text.
const SETUP_BYTES: usize = 16;

pub struct Options {
    pub max_bytes: usize,
    pub max_nesting: u32,
    pub reads_groups: bool,
}

impl Options {
    pub fn compile(&self, pattern: &str) -> Result<PikeVM, Box<BuildError>> {
        let captures = if self.reads_groups {
            WhichCaptures::All
        } else {
            WhichCaptures::Implicit
        };
        let config = thompson::Config::new().nfa_size_limit(Some(self.max_bytes));
        Ok(PikeVM::builder()
            .syntax(syntax::Config::new().nest_limit(self.max_nesting))
            .thompson(config.which_captures(captures))
            .build(&translate(pattern))?)
    }

    /// A pattern that did not compile costs as much as the largest that does.
    pub fn steps_to_compile(&self, regex: Option<&PikeVM>) -> usize {
        let states = regex.map(|regex| regex.get_nfa().states().len());
        STEPS_PER_STATE * states.unwrap_or(self.max_bytes / BYTES_PER_STATE)
    }
}

/// The work that `max_bytes` does not bound, which must be paid before compiling.
pub fn steps_to_parse(pattern: &str) -> usize {
    caseless::steps(&translate(pattern))
}

/// At worst a search copies every group's span in every state, for each byte.
pub fn steps_per_byte(regex: &PikeVM) -> usize {
    let nfa = regex.get_nfa();
    nfa.states().len() * (nfa.group_info().slot_len() + 2)
}

pub fn steps_to_search(regex: &PikeVM, bytes: usize) -> usize {
    steps_per_byte(regex).saturating_mul(bytes + SETUP_BYTES)
}

/// Go's `\w` and its kin are ASCII, and Go takes literally several characters that mean something in Rust.
fn translate(mut rest: &str) -> String {
    let mut translated = String::new();
    while !rest.is_empty() {
        let piece = match take_token(&mut rest) {
            "[" => class(&mut rest),
            "{" if !is_repetition(rest) => r"\{".to_owned(),
            boundary @ (r"\b" | r"\B") => format!("(?-u:{boundary})"),
            r"\Q" => {
                let literal;
                (literal, rest) = rest.split_once(r"\E").unwrap_or((rest, ""));
                regex_syntax::escape(literal)
            }
            token => respell(token).to_owned(),
        };
        translated.push_str(&piece);
    }
    translated
}

/// Translates what follows a `[`. Go has no nested classes, and no `&&`, `~~` or `--` between them.
fn class(rest: &mut &str) -> String {
    let member = |token| match token {
        "[" | "]" | "&" | "~" | "-" => format!(r"\{token}"),
        _ => respell(token).to_owned(),
    };
    let mut class = "[".to_owned();
    if rest.starts_with('^') {
        class += take_token(rest);
    }
    while !rest.is_empty() {
        if let Some(end) = rest.strip_prefix("[:").and_then(|name| name.find(":]")) {
            class += take(rest, end + "[::]".len());
        } else {
            let low = member(take_token(rest));
            class += &low;
            let is_set = ["[", r"\p", r"\P"].iter().any(|set| low.starts_with(set));
            if !is_set && rest.starts_with('-') && !rest.starts_with("-]") {
                class += take_token(rest);
                class += &member(take_token(rest));
            }
        }
        // This is checked last, since a `]` that comes first is a member.
        if rest.starts_with(']') {
            return class + take_token(rest);
        }
    }
    class
}

fn respell(token: &str) -> &str {
    match token {
        r"\d" => "[0-9]",
        r"\D" => "[^0-9]",
        r"\w" => "[[:word:]]",
        r"\W" => "[^[:word:]]",
        r"\s" => r"[\t\n\f\r ]",
        r"\S" => r"[^\t\n\f\r ]",
        r"\<" | r"\>" => &token[1..],
        _ => token,
    }
}

/// Takes one character, or one whole escape.
fn take_token<'a>(rest: &mut &'a str) -> &'a str {
    let length = match rest.as_bytes() {
        [b'\\', b'p' | b'P' | b'x' | b'u' | b'U', b'{', ..] => {
            rest.find('}').map_or(rest.len(), |end| end + 1)
        }
        [b'\\', b'x', ..] => 4,
        [b'\\', b'p' | b'P', ..] => 3,
        [b'\\', ..] => 2,
        _ => 1,
    };
    take(rest, length)
}

fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(rest.ceil_char_boundary(length));
    taken
}

fn is_repetition(after_brace: &str) -> bool {
    let rest = after_brace.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    after_brace.starts_with(|c: char| c.is_ascii_digit()) && rest.starts_with('}')
}
