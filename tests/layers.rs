//! The architecture: each top folder of `src` imports only from those that its row names.

// Lets Clippy allow in the helpers what it allows in tests.
#![cfg(test)]

use std::{fs, path::Path};

use regex::Regex;
use walkdir::WalkDir;

/// In order: each may import those before it, and none does any I/O.
const PURE: [&str; 7] = [
    "text",
    "model",
    "expression",
    "patch",
    "policies",
    "rules",
    "engine",
];

/// What a pure folder may not name. Label selectors are in `kube::core`, which does no I/O.
const IMPURE: &str = r"\b(tokio|tokio_util|axum|hyper|clap|walkdir|rusqlite|tracing)::|\bkube::(?:[^c]|c[^o])|\b(fs|process|io)::|\bstd::env\b|\b(Instant|SystemTime|OffsetDateTime|Timestamp)::now";

fn may_import(folder: &str) -> Option<Vec<&'static str>> {
    if let Some(position) = PURE.iter().position(|pure| *pure == folder) {
        return Some(PURE[..position].to_vec());
    }
    let beside_pure = |others: &[&'static str]| [&PURE, others].concat();
    Some(match folder {
        "runtime" => vec![],
        "server" => vec!["runtime"],
        "cluster" => vec!["runtime", "text", "model"],
        "reload" => vec!["runtime", "cluster", "text", "model", "rules"],
        "certificates" => vec!["runtime", "cluster", "text", "model"],
        "jobs" => beside_pure(&["runtime", "cluster"]),
        "terminal" => beside_pure(&["reload"]),
        "features" => beside_pure(&["runtime", "cluster", "reload", "jobs", "terminal"]),
        "webhook" => beside_pure(&["runtime", "server", "cluster", "reload", "jobs", "features"]),
        "cli" => beside_pure(&[
            "runtime",
            "server",
            "cluster",
            "reload",
            "certificates",
            "jobs",
            "terminal",
            "features",
            "webhook",
        ]),
        _ => return None,
    })
}

/// The paths that a use tree spells out, such as `a::b` and `a::c` for `a::{b, c}`.
fn paths(tree: &str) -> Vec<Vec<&str>> {
    let tokens = Regex::new(r"\w+|::|\S").unwrap();
    let (mut all, mut path, mut prefixes) = (Vec::new(), Vec::new(), Vec::new());
    for token in tokens.find_iter(tree).map(|found| found.as_str()) {
        match token {
            "::" | "*" => {}
            "{" => prefixes.push(path.len()),
            "," | "}" if !prefixes.is_empty() => {
                all.push(path.clone());
                path.truncate(*prefixes.last().unwrap());
                if token == "}" {
                    prefixes.pop();
                }
                if prefixes.is_empty() {
                    break;
                }
            }
            word if word.starts_with(char::is_alphabetic) => path.push(word),
            _ => break,
        }
    }
    all.push(path);
    all.retain(|path| !path.is_empty());
    all
}

/// What is wrong in the file of the module `module`, such as `engine/run`.
fn violations(module: &str, source: &str) -> Vec<String> {
    let own: Vec<_> = module.split('/').collect();
    let Some(allowed) = may_import(own[0]) else {
        return vec![format!(
            "src/{module}.rs: tests/layers.rs has no row for this folder"
        )];
    };
    let code = Regex::new(r"(?m)^\s*//.*$")
        .unwrap()
        .replace_all(source, |found: &regex::Captures<'_>| {
            "\n".repeat(found[0].matches('\n').count())
        });
    let mut found = Vec::new();
    let mut report = |at: usize, problem: String| {
        let line = code[..at].matches('\n').count() + 1;
        found.push(format!("src/{module}.rs:{line}: {problem}"));
    };
    for (at, _) in code.match_indices("crate::") {
        for path in paths(&code[at + "crate::".len()..]) {
            // Types, such as `Feature`, are what the features share.
            let is_other_feature = own[0] == "features"
                && own.len() > 1
                && path[0] == own[0]
                && path
                    .get(1)
                    .is_some_and(|name| *name != own[1] && name.starts_with(char::is_lowercase));
            if is_other_feature || (path[0] != own[0] && !allowed.contains(&path[0])) {
                report(at, format!("may not import {}", path.join("::")));
            }
        }
    }
    let unit_tests = code.find("#[cfg(test)]\nmod tests {").unwrap_or(code.len());
    let home = if own[0] == "features" { 2 } else { 1 };
    for climb in Regex::new("(super::)+").unwrap().find_iter(&code) {
        let depth = own.len() + usize::from(climb.start() > unit_tests);
        if climb.len() / "super::".len() + home > depth {
            report(climb.start(), "`super::` leaves the folder".to_owned());
        }
    }
    if PURE.contains(&own[0]) && !own.contains(&"tests") {
        for name in Regex::new(IMPURE).unwrap().find_iter(&code[..unit_tests]) {
            report(
                name.start(),
                format!("a pure folder may not use {}", name.as_str()),
            );
        }
    }
    found
}

#[test]
fn no_import_points_upward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut found = Vec::new();
    for entry in WalkDir::new(&root).sort_by_file_name() {
        let path = entry.unwrap().into_path();
        let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
        if let Some(module) = name
            .strip_suffix(".rs")
            .filter(|name| !["lib", "main"].contains(name))
        {
            found.extend(violations(module, &fs::read_to_string(&path).unwrap()));
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn each_kind_of_violation_is_found_with_its_line() {
    for (module, source, expected) in [
        (
            "model/pod",
            "\nuse crate::{text::{a, b}, rules::Rule};",
            ":2: may not import rules::Rule",
        ),
        (
            "rules",
            "fn f() { crate::engine::decide() }",
            ":1: may not import engine::decide",
        ),
        (
            "features/caches/plan",
            "use crate::features::headroom;",
            "may not import features::headroom",
        ),
        (
            "features/caches",
            "use super::headroom;",
            "leaves the folder",
        ),
        ("engine/run", "use super::super::cli;", "leaves the folder"),
        (
            "engine/run",
            "fn f() { Instant::now() }",
            "may not use Instant::now",
        ),
        ("model/pod", "use kube::Client;", "may not use kube::"),
        ("extras", "", "no row"),
    ] {
        let found = violations(module, source);
        assert!(
            found.len() == 1 && found[0].contains(expected),
            "{source}: {found:?}"
        );
    }
}
