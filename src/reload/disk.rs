//! Finding and reading the files that a PATH stands for.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use walkdir::WalkDir;

use crate::{
    rules::{self, Loaded},
    text::{
        diagnostic::{Diagnostic, Problem},
        yaml::{self, Trail},
    },
};

const EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: PathBuf,
    /// The text, or why it could not be had.
    pub content: Result<String, String>,
}

impl File {
    /// `-` is standard input.
    pub fn read(path: &Path) -> Self {
        let content = read_text(path, yaml::MAX_BYTES);
        Self {
            path: path.to_owned(),
            content: content.map_err(|error| error.to_string()),
        }
    }

    pub fn origin(&self) -> String {
        self.path.display().to_string()
    }

    pub fn text(&self) -> Result<&str, Box<Problem>> {
        let unreadable = |cause| {
            Problem::of(
                self.origin(),
                Diagnostic::error(&Trail::Root, format!("cannot read it: {cause}")),
            )
        };
        self.content
            .as_deref()
            .map_err(|cause| Box::new(unreadable(cause)))
    }
}

/// The text of a file, or of standard input for `-`. It is UTF-8 unless a BOM says UTF-16.
pub fn read_text(path: &Path, max_bytes: usize) -> io::Result<String> {
    let reader: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    if reader.take(max_bytes as u64 + 1).read_to_end(&mut bytes)? > max_bytes {
        let message = format!("it is larger than the limit of {} MiB", max_bytes >> 20);
        return Err(io::Error::other(message));
    }
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed {
        let message = format!("it is not valid {}; save it as UTF-8", encoding.name());
        return Err(io::Error::other(message));
    }
    Ok(text.into_owned())
}

/// Each path that is a file, and the YAML and JSON files under each that is a folder, by name.
pub fn find_files(paths: &[PathBuf]) -> Vec<File> {
    // A mounted ConfigMap keeps a second copy of each file under `..data`.
    let is_visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let has_extension = |path: &Path| {
        path.extension().is_some_and(|extension| {
            EXTENSIONS
                .iter()
                .any(|known| extension.eq_ignore_ascii_case(known))
        })
    };
    let mut files = Vec::new();
    for root in paths {
        if !root.is_dir() {
            files.push(File::read(root));
            continue;
        }
        for entry in WalkDir::new(root)
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_visible)
        {
            match entry {
                Ok(entry) if entry.file_type().is_file() && has_extension(entry.path()) => {
                    files.push(File::read(entry.path()));
                }
                Ok(_) => {}
                Err(error) => files.push(File {
                    path: error.path().unwrap_or(root).to_owned(),
                    content: Err(error.to_string()),
                }),
            }
        }
    }
    let mut seen = HashSet::new();
    files.retain(|file| seen.insert(file.path.clone()));
    files
}

pub fn load_file(file: &File) -> Loaded {
    match file.text() {
        Ok(content) => rules::load_file(&file.origin(), content),
        Err(problem) => Loaded {
            problems: vec![*problem],
            ..Loaded::default()
        },
    }
}

pub fn load_paths(paths: &[PathBuf]) -> Loaded {
    let mut all = Loaded::default();
    let files = find_files(paths);
    for empty in paths
        .iter()
        .filter(|path| !files.iter().any(|file| file.path.starts_with(path)))
    {
        let diagnostic =
            Diagnostic::error(&Trail::Root, "this folder has no .yaml, .yml or .json file");
        all.problems
            .push(Problem::of(empty.display().to_string(), diagnostic));
    }
    for mut loaded in files.iter().map(load_file) {
        all.groups.append(&mut loaded.groups);
        all.problems.append(&mut loaded.problems);
    }
    all
}
