//! The pages of the manual, and the code, links and headings in them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use regex::Regex;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

pub struct Page {
    /// From the repository's root.
    pub path: PathBuf,
    pub blocks: Vec<Block>,
    /// The lines outside blocks, with their numbers.
    prose: Vec<(usize, String)>,
}

/// A fenced block of code.
pub struct Block {
    pub line: usize,
    pub language: String,
    pub text: String,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs = fs::read_dir(root().join("docs")).unwrap();
        let docs = docs.map(|entry| Path::new("docs").join(entry.unwrap().file_name()));
        let mut paths: Vec<_> = docs
            .chain(["README.md", "CONTRIBUTING.md", "SECURITY.md"].map(PathBuf::from))
            .collect();
        paths.retain(|path| path.extension().is_some_and(|it| it == "md"));
        paths.sort();
        paths.into_iter().map(Self::read).collect()
    }

    pub fn read(path: PathBuf) -> Self {
        let (mut blocks, mut prose) = (Vec::new(), Vec::new());
        let text = fs::read_to_string(root().join(&path)).unwrap();
        let mut lines = (1..).zip(text.lines());
        while let Some((line, text)) = lines.next() {
            let Some((indent, language)) = text.split_once("```") else {
                prose.push((line, text.to_owned()));
                continue;
            };
            let inside = lines.by_ref().take_while(|(_, it)| it.trim() != "```");
            let inside = inside.map(|(_, it)| it.strip_prefix(indent).unwrap_or(it));
            blocks.push(Block {
                line,
                language: language.into(),
                text: inside.flat_map(|it| [it, "\n"]).collect(),
            });
        }
        Self {
            path,
            blocks,
            prose,
        }
    }

    pub fn place(&self, line: usize) -> String {
        format!("{}:{line}", self.path.display())
    }

    /// The text between backticks, with its line.
    pub fn spans(&self) -> Vec<(usize, &str)> {
        let lines = self.prose.iter();
        let spans = lines.flat_map(|(line, text)| {
            let spans = text.split('`').skip(1).step_by(2);
            spans.map(|span| (*line, span))
        });
        spans.collect()
    }

    /// The target of each link, with its line.
    pub fn links(&self) -> Vec<(usize, String)> {
        let (code, link) = (regex("`[^`]*`"), regex(r"\]\(([^)\s]+)\)"));
        let mut links = Vec::new();
        for (line, text) in &self.prose {
            let text = code.replace_all(text, "");
            links.extend(link.captures_iter(&text).map(|it| (*line, it[1].into())));
        }
        links
    }

    /// Whether GitHub gives one of the headings this anchor.
    pub fn has_anchor(&self, anchor: &str) -> bool {
        let mut headings = self.prose.iter().filter(|(_, it)| it.starts_with('#'));
        headings.any(|(_, heading)| {
            let mut words = heading.trim_start_matches(['#', ' ']).to_lowercase();
            words.retain(|it| it.is_alphanumeric() || " -_".contains(it));
            words.replace(' ', "-") == anchor
        })
    }
}

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}
