//! Showing history in a terminal. A workflow's author chose much of the text, so none of it may steer the terminal.

use std::{
    fmt::Write as _,
    io::{self, Write},
};

use anstyle::Style;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::render::{BAD, FAINT, GOOD, NOTE};
use crate::model::{
    history::Outcome,
    sizing::{Amounts, float},
};
use crate::text::json::pointer_key;

pub const STRONG: Style = Style::new().bold();
/// One long name must not push a table's other columns off the screen.
const MAX_CELL: usize = 60;

/// Control characters, and those that turn the direction of text.
fn is_unsafe(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn clean(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) {
            clean.extend(c.escape_default());
        } else {
            clean.push(c);
        }
    }
    clean
}

/// JSON escapes only some of the unsafe characters by itself.
pub fn json(value: &impl Serialize) -> serde_json::Result<String> {
    let text = serde_json::to_string_pretty(value)?;
    if text.is_ascii() && !text.contains('\u{7f}') {
        return Ok(text);
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unsafe(c) && c != '\n' {
            write!(safe, "\\u{:04x}", u32::from(c)).ok();
        } else {
            safe.push(c);
        }
    }
    Ok(safe)
}

pub fn print(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(anstream::stdout(), "{}", text.trim_end())?)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout(), "{}", json(value)?)?)
}

/// On standard error, so that it never mixes with the result.
pub fn note(text: &str) {
    anstream::eprintln!("{NOTE}note{NOTE:#}: {}", clean(text));
}

pub struct Cell(String, Style);

impl Cell {
    /// A cell that is never cut, for a name that the reader will copy.
    pub fn whole(text: &str) -> Self {
        Self(clean(text), Style::new())
    }

    pub fn styled(self, style: Style) -> Self {
        Self(self.0, style)
    }
}

pub fn cell(text: impl AsRef<str>) -> Cell {
    let text = clean(text.as_ref());
    let text = match text.char_indices().nth(MAX_CELL) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None if text.is_empty() => "-".to_owned(),
        None => text,
    };
    Cell(text, Style::new())
}

pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<Cell>>) -> String {
    let headings = headings
        .iter()
        .map(|heading| cell(heading).styled(FAINT))
        .collect();
    let rows: Vec<Vec<Cell>> = [headings].into_iter().chain(rows).collect();
    let width = |column: usize| {
        rows.iter()
            .filter_map(|row| Some(row.get(column)?.0.width()))
            .max()
    };
    let widths: Vec<_> = (0..).map_while(width).collect();
    let mut text = String::new();
    for row in &rows {
        let mut padding = 0;
        for (Cell(content, style), width) in row.iter().zip(&widths) {
            write!(text, "{:padding$}{style}{content}{style:#}", "").ok();
            padding = width - content.width() + 2;
        }
        text.push('\n');
    }
    text
}

pub fn style_of(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Running | Outcome::Unknown => NOTE,
        Outcome::Finished => GOOD,
        _ => BAD,
    }
}

pub fn time(time: Timestamp) -> String {
    time.strftime("%F %T").to_string()
}

pub fn duration(from: Timestamp, to: Timestamp) -> String {
    match (to.as_second() - from.as_second()).max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

pub fn memory(bytes: u64) -> String {
    match float(bytes) / f64::from(1 << 20) {
        mebibytes @ ..1000.0 => format!("{mebibytes:.0}Mi"),
        mebibytes => format!("{:.1}Gi", mebibytes / 1024.0),
    }
}

pub fn cpu(millis: u64) -> String {
    match millis {
        ..1000 => format!("{millis}m"),
        _ => format!("{}", (float(millis) / 10.0).round() / 100.0),
    }
}

pub fn amounts(amounts: Amounts) -> String {
    let parts = [
        amounts
            .cpu_millis
            .map(|millis| format!("cpu {}", cpu(millis))),
        amounts
            .memory_bytes
            .map(|bytes| format!("memory {}", memory(bytes))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    if parts.is_empty() {
        "none".to_owned()
    } else {
        parts.join(", ")
    }
}

/// `/spec/containers/job/image` as `spec.containers.job.image`.
pub fn path(pointer: &str) -> String {
    let steps = pointer.trim_start_matches('/').split('/');
    clean(&steps.map(pointer_key).collect::<Vec<_>>().join("."))
}

pub fn value(value: &Value) -> String {
    match value {
        Value::Null => "(absent)".to_owned(),
        Value::String(text) if !text.is_empty() => clean(text),
        other => clean(&other.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_a_job_cannot_steer_the_terminal() {
        let name = "a\x1b[2J\u{9b}\r\n\u{202e}é";
        assert_eq!(clean(name), r"a\u{1b}[2J\u{9b}\r\n\u{202e}é");
        let json = json(&name).unwrap();
        assert!(!json.contains(is_unsafe), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), name);
    }
}
