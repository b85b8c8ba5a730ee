//! What is wrong with a user's text, and where.
//!
//! Checks report a [`Diagnostic`] at a path; a [`Text`] turns it into a [`Problem`] with a line and a snippet.

use std::fmt;

use annotate_snippets::{AnnotationKind, Level, Origin, Renderer};

use crate::text::yaml::{self, Node, Path, Position, Trail};

/// Past this many, more faults help nobody, and finding their lines would take quadratic time.
const MAX_DIAGNOSTICS: usize = 200;
/// How much of a line to show on either side of the fault: JSON may be one long line.
const SNIPPET_RADIUS: usize = 70;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// The text does not load.
    Error,
    /// It can never work, so `check` and `/validate` refuse it. It still loads, since it may be stored already.
    NeverWorks,
    Warning,
}

#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub severity: Severity,
    pub path: Path,
    pub at_key: bool,
    pub rule: Option<String>,
    pub message: String,
    pub help: Option<String>,
    /// The fault holds only if no other rule adds this to the pod, which one text cannot tell.
    pub unless_added: Option<Box<Addition>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Addition {
    Container(String),
    Volume(String),
}

impl Diagnostic {
    pub fn error(at: &Trail<'_>, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            path: at.to_path(),
            at_key: false,
            rule: None,
            message: message.into(),
            help: None,
            unless_added: None,
        }
    }

    pub fn warning(at: &Trail<'_>, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(at, message)
        }
    }

    pub fn never_works(at: &Trail<'_>, message: impl Into<String>) -> Self {
        Self {
            severity: Severity::NeverWorks,
            ..Self::error(at, message)
        }
    }

    pub fn help(self, help: impl Into<Option<String>>) -> Self {
        Self {
            help: help.into(),
            ..self
        }
    }

    pub fn advise(self, help: &str) -> Self {
        self.help(help.to_owned())
    }

    pub fn unless_added(self, addition: Addition) -> Self {
        Self {
            unless_added: Some(addition.into()),
            ..self
        }
    }

    /// Points at the key rather than at its value.
    pub fn at_key(self) -> Self {
        Self {
            at_key: true,
            ..self
        }
    }
}

#[derive(Debug, Default)]
pub struct Diagnostics {
    list: Vec<Diagnostic>,
    errors: usize,
    /// The rule that new faults belong to.
    pub rule: Option<String>,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        let is_error = diagnostic.severity == Severity::Error;
        self.errors += usize::from(is_error);
        // Warnings must not crowd out the errors that decide whether the text loads.
        let room = match diagnostic.severity {
            Severity::Error => self.errors <= MAX_DIAGNOSTICS,
            Severity::NeverWorks => self.list.len() < 2 * MAX_DIAGNOSTICS,
            Severity::Warning => self.list.len() < MAX_DIAGNOSTICS,
        };
        if room {
            self.list.push(Diagnostic {
                rule: self.rule.clone(),
                ..diagnostic
            });
        }
    }

    pub fn errors(&self) -> usize {
        self.errors
    }

    pub fn is_full(&self) -> bool {
        self.errors >= MAX_DIAGNOSTICS
    }

    pub fn into_vec(self) -> Vec<Diagnostic> {
        self.list
    }
}

/// "did you mean …?", if one of `known` is close to `given`.
pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    /// No name is this long, and the distance costs the product of the lengths.
    const MAX_LENGTH: usize = 64;
    if given.len() > MAX_LENGTH {
        return None;
    }
    let given = given.to_lowercase();
    let distance = |name: &str| strsim::osa_distance(&given, &name.to_lowercase());
    let nearest = known.into_iter().min_by_key(|name| distance(name))?;
    (distance(nearest) <= (given.len() / 3).max(1)).then(|| format!("did you mean `{nearest}`?"))
}

#[derive(Clone, Debug)]
pub struct Problem {
    /// The file, or the ConfigMap and its key.
    pub origin: String,
    pub position: Option<Position>,
    pub line: Option<Snippet>,
    pub diagnostic: Diagnostic,
}

/// Part of a line, and how many of its characters come before the fault.
#[derive(Clone, Debug)]
pub struct Snippet {
    text: String,
    lead: usize,
}

impl Problem {
    /// A problem with a text as a whole.
    pub fn of(origin: impl Into<String>, diagnostic: Diagnostic) -> Self {
        Self {
            origin: origin.into(),
            position: None,
            line: None,
            diagnostic,
        }
    }

    pub fn is_error(&self) -> bool {
        self.diagnostic.severity == Severity::Error
    }

    /// Whether it holds whatever other rules there are.
    pub fn stands_alone(&self) -> bool {
        self.diagnostic.unless_added.is_none()
    }

    /// Whether `check` and `/validate` refuse the text.
    pub fn is_refused(&self) -> bool {
        self.diagnostic.severity != Severity::Warning
    }

    /// The whole report, with the snippet. `Display` gives one line that is safe to log.
    pub fn report(&self) -> String {
        let Diagnostic {
            path,
            rule,
            message,
            help,
            ..
        } = &self.diagnostic;
        let level = if self.is_refused() {
            Level::ERROR
        } else {
            Level::WARNING
        };
        let title = level.primary_title(message);
        let group = match self.line.as_ref().zip(self.position) {
            Some((Snippet { text, lead }, at)) => {
                // Blanks stand for the part of the line that was not kept, so that the column is right.
                let blanks = " ".repeat(at.column.saturating_sub(lead + 1));
                let caret =
                    blanks.len() + text.chars().take(*lead).map(char::len_utf8).sum::<usize>();
                let snippet = annotate_snippets::Snippet::source(blanks + text)
                    .path(&self.origin)
                    .line_start(at.line);
                title.element(snippet.annotation(AnnotationKind::Primary.span(caret..caret)))
            }
            None => title.element(Origin::path(self.place())),
        };
        let path = (!path.steps().is_empty()).then(|| path.to_string());
        let notes = [("rule", rule), ("path", &path), ("help", help)];
        let notes = notes
            .into_iter()
            .filter_map(|(name, text)| Some(Level::NOTE.with_name(name).message(text.as_ref()?)));
        Renderer::plain()
            .term_width(4 * SNIPPET_RADIUS)
            .render(&[group.elements(notes)])
    }

    fn place(&self) -> String {
        match self.position {
            Some(Position { line, column }) => format!("{}:{line}:{column}", self.origin),
            None => self.origin.clone(),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Diagnostic {
            path,
            message,
            help,
            ..
        } = &self.diagnostic;
        write!(f, "{}: {message}", self.place())?;
        if let Some(help) = help {
            write!(f, "; {help}")?;
        }
        if !path.steps().is_empty() {
            write!(f, " (at {path})")?;
        }
        Ok(())
    }
}

/// Every report, with a blank line between them.
pub fn reports<'a>(problems: impl IntoIterator<Item = &'a Problem>) -> String {
    problems
        .into_iter()
        .map(Problem::report)
        .collect::<Vec<_>>()
        .join("\n\n")
}

/// A text under check.
pub struct Text<'a> {
    origin: String,
    content: &'a str,
    /// Where the text starts in the file that embeds it.
    offset: Position,
}

impl<'a> Text<'a> {
    pub fn new(origin: impl Into<String>, content: &'a str) -> Self {
        Self {
            origin: origin.into(),
            content: yaml::without_bom(content),
            offset: Position::default(),
        }
    }

    /// The text that the string `node` holds. A block scalar keeps this text's line numbers;
    /// any other string has lines of its own, and goes by `name`.
    pub fn embedded<'b>(&self, node: &'b Node, name: &str) -> Text<'b> {
        let content = node.text().unwrap_or_default();
        let first = content
            .lines()
            .enumerate()
            .find(|(_, line)| !line.trim().is_empty());
        let offset = first.and_then(|(blank_lines, first)| {
            let line = node.position.line.checked_sub(1)?;
            let indent = self.content.lines().nth(line)?.strip_suffix(first)?;
            let offset = Position {
                line: line.checked_sub(blank_lines)?,
                column: indent.len(),
            };
            indent.trim().is_empty().then_some(offset)
        });
        match offset {
            Some(offset) => Text {
                offset,
                ..Text::new(self.origin.clone(), content)
            },
            None => Text::new(format!("{}, {name}", self.origin), content),
        }
    }

    pub fn documents(&self) -> Result<Vec<Node>, Box<Problem>> {
        yaml::documents(self.content).map_err(|error| {
            // Pasted from a web page, it looks like a space, and the parser trips only a line or two later.
            let mut lines_so_far = self
                .content
                .lines()
                .take(error.position.map_or(0, |at| at.line));
            let pasted = lines_so_far.position(|line| line.contains('\u{a0}'));
            let help = pasted.map(|line| {
                format!(
                    "line {} has a no-break space, which YAML does not take for a space",
                    line + 1 + self.offset.line
                )
            });
            Box::new(self.problem_at(
                error.position,
                Diagnostic::error(&Trail::Root, error.message).help(help),
            ))
        })
    }

    /// `file:line`
    pub fn place(&self, position: Position) -> String {
        format!("{}:{}", self.origin, position.line + self.offset.line)
    }

    pub fn problem(&self, document: &Node, diagnostic: Diagnostic) -> Problem {
        self.problem_at(
            Some(document.locate(&diagnostic.path, diagnostic.at_key)),
            diagnostic,
        )
    }

    /// In the order of the text.
    pub fn problems(&self, document: &Node, diagnostics: Diagnostics) -> Vec<Problem> {
        let mut problems: Vec<_> = diagnostics
            .list
            .into_iter()
            .map(|diagnostic| self.problem(document, diagnostic))
            .collect();
        problems.sort_by_key(|problem| problem.position);
        problems
    }

    fn problem_at(&self, position: Option<Position>, diagnostic: Diagnostic) -> Problem {
        let position = position.filter(|at| at.line > 0);
        Problem {
            origin: self.origin.clone(),
            line: position.and_then(|at| self.snippet(at)),
            position: position.map(|at| Position {
                line: at.line + self.offset.line,
                column: at.column + self.offset.column,
            }),
            diagnostic,
        }
    }

    fn snippet(&self, at: Position) -> Option<Snippet> {
        let before = at.column.saturating_sub(1);
        let lead = before.min(SNIPPET_RADIUS);
        let line = self.content.lines().nth(at.line - 1)?;
        let shown = line.chars().skip(before - lead).take(lead + SNIPPET_RADIUS);
        Some(Snippet {
            text: shown
                .map(|c| if c.is_control() { ' ' } else { c })
                .collect(),
            lead,
        })
    }
}
