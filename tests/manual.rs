//! Holds the README and `docs/` against the product: rules load, commands run, and links resolve.
//!
//! A `yaml` block whose first line is a comment such as `# rules.yaml` is saved under that name for
//! the page's later commands. In a `console` block, the lines after `$ podtailor ...` must be in
//! that command's output. A report on the history is run on a stored database instead, and must have
//! the columns or fields that the page shows.

#![cfg(test)]

#[path = "manual/page.rs"]
mod page;
#[path = "manual/shell.rs"]
mod shell;

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use serde_json::{Map, Value, json};
use walkdir::WalkDir;

use self::{
    page::{Block, Page, regex, root},
    shell::{Invocation, Shell, invocations},
};

/// They run until they are stopped, so only their flags are checked.
const SERVERS: [&str; 2] = ["serve", "observe"];
const NO_CLUSTER: &str = "cannot find a cluster";

fn read_json(path: &str) -> Value {
    serde_json::from_str(&fs::read_to_string(root().join(path)).unwrap()).unwrap()
}

#[track_caller]
fn assert_none(mistakes: &[String], checked: usize) {
    assert!(mistakes.is_empty(), "\n{}", mistakes.join("\n"));
    assert!(checked > 10, "only {checked} were found");
}

/// A block as a rules file, if it holds rules, a policy, or some keys of one rule.
fn as_rules(block: &Block, rule_keys: &Map<String, Value>) -> Result<Option<String>, String> {
    let documents: Vec<Value> =
        serde_saphyr::from_multiple(&block.text).map_err(|error| error.to_string())?;
    let has_rule_keys = |value: &Value| {
        let mut keys = value.as_object().into_iter().flat_map(Map::keys);
        keys.any(|key| key != "name" && rule_keys.contains_key(key))
    };
    let is_whole = |document: &Value| match document["kind"].as_str() {
        Some("ConfigMap") => document["metadata"]["labels"]["podtailor.dev/rules"].is_string(),
        Some(kind) => kind.ends_with("Policy") && kind != "NetworkPolicy",
        None => document["rules"][0].is_object(),
    };
    Ok(match documents.first() {
        // The chart's values, with rules among them.
        Some(values) if values["rules"][0].is_object() && block.text.contains("enabled:") => {
            Some(json!({"rules": values["rules"]}).to_string())
        }
        _ if documents.iter().any(is_whole) => Some(block.text.clone()),
        Some(Value::Array(rules)) if rules.iter().any(has_rule_keys) => {
            Some(json!({"rules": rules}).to_string())
        }
        // The chart's values have `headroom` and `caches` too.
        Some(part) if has_rule_keys(part) && !block.text.contains("enabled:") => {
            let mut rule = json!({"name": "example"});
            json_patch::merge(&mut rule, part);
            Some(json!({"rules": [rule]}).to_string())
        }
        _ => None,
    })
}

#[test]
fn every_rule_loads() {
    let schema = read_json("rules.schema.json");
    let rule = schema["properties"]["rules"]["items"]["$ref"].as_str();
    let rule = schema.pointer(&rule.unwrap()[1..]).unwrap();
    let rule_keys = rule["properties"].as_object().unwrap();

    let (shell, mut mistakes, mut checked) = (Shell::new(), Vec::new(), 0);
    for page in Page::all() {
        for block in page.blocks.iter().filter(|it| it.language == "yaml") {
            let place = page.place(block.line);
            match as_rules(block, rule_keys) {
                Ok(Some(rules)) => {
                    checked += 1;
                    shell.save("rules.yaml", &rules);
                    let output = shell.run("podtailor check rules.yaml");
                    mistakes
                        .extend((output.status != 0).then(|| format!("{place}: {}", output.text)));
                }
                Ok(None) => {}
                Err(error) => mistakes.push(format!("{place}: {error}")),
            }
        }
    }
    assert_none(&mistakes, checked);
}

/// The `--help` of each command.
fn helps() -> BTreeMap<String, String> {
    let shell = Shell::new();
    let overview = shell.run("podtailor --help").text;
    let names = regex(r"(?m)^  ([a-z]+) ");
    let helps = names.captures_iter(&overview).map(|name| {
        let help = shell.run(&format!("podtailor help {}", &name[1]));
        (name[1].to_owned(), help.text)
    });
    helps.collect()
}

fn check_flags(command: &str, helps: &BTreeMap<String, String>) -> Result<(), String> {
    let mut words = command
        .trim_start_matches("podtailor ")
        .split([' ', '[', ']', '=']);
    let name = words.next().unwrap();
    if name.starts_with('-') || name == "COMMAND" {
        return Ok(());
    }
    let help = helps.get(name).ok_or("there is no such command")?;
    let is_known = |flag: &str| help.split([' ', ',', '\n', '[']).any(|word| word == flag);
    match words.find(|word| word.starts_with("--") && !is_known(word)) {
        Some(flag) => Err(format!("{name} has no {flag}")),
        None => Ok(()),
    }
}

fn check_run(shell: &Shell, invocation: &Invocation) -> Result<(), String> {
    let Invocation {
        command,
        shown_output,
    } = invocation;
    // A file of the reader's own, or a word in capitals that stands for something.
    let unknown = regex(r"^([A-Z_.]+|-|[^:]*(/|\.(ya?ml|json|csv|db|sqlite)))$");
    let mut words = command.split(' ');
    let lacks_input = words.any(|word| unknown.is_match(word) && !shell.has(word));
    let output = shell.run(command);
    if output.status == 2 {
        return Err(output.text);
    }
    if lacks_input {
        return Ok(());
    }
    if output.text.contains(NO_CLUSTER) {
        return check_layout(shell, invocation);
    }
    let mut shown = shown_output.iter().map(|line| line.trim());
    match shown.find(|line| *line != "..." && !output.text.contains(line)) {
        Some(line) => Err(format!("it does not print `{line}`, but:\n{}", output.text)),
        // A failure must be the one that the page shows.
        None if output.status != 0 && shown_output.is_empty() => Err(output.text),
        None => Ok(()),
    }
}

/// The page's jobs are made up, so only the names of a report's columns or fields can be compared.
fn check_layout(shell: &Shell, invocation: &Invocation) -> Result<(), String> {
    let Some(heading) = invocation.shown_output.first() else {
        return Ok(());
    };
    let run = |command: &str| {
        shell
            .run(&format!(
                "cp tests/stored/0.1-history/history.db . && {command} --database history.db"
            ))
            .text
    };
    let (printed, is_same) = match invocation.command.split(' ').nth(1).unwrap() {
        "jobs" | "sizes" | "usage" => {
            let command = regex(r" --since[ =]\S+").replace(&invocation.command, "");
            let printed = run(&format!("{command} --since 2000-01-01"));
            let columns = printed
                .lines()
                .next()
                .unwrap_or_default()
                .split_whitespace();
            let is_same = columns.eq(heading.split_whitespace());
            (printed, is_same)
        }
        "why" => {
            let printed = run("podtailor why oom");
            let field = regex(r"^  [a-z]+ ");
            let mut shown = invocation
                .shown_output
                .iter()
                .filter_map(|line| field.find(line));
            // The stored database is older than the waits.
            let is_same = shown.all(|name| {
                name.as_str() == "  waits "
                    || printed.lines().any(|line| line.starts_with(name.as_str()))
            });
            (printed, is_same)
        }
        // It lists a cluster's claims, for which no file can stand in.
        "caches" => return Ok(()),
        _ => return Err("it needs a cluster, so nothing checks the output shown".to_owned()),
    };
    is_same
        .then_some(())
        .ok_or(format!("its layout is another:\n{printed}"))
}

#[test]
fn every_command_parses_and_runs_if_it_needs_no_cluster() {
    let (helps, file_name) = (helps(), regex(r"^# (\S+\.ya?ml)\n"));
    let (mut mistakes, mut checked) = (Vec::new(), 0);
    for page in Page::all() {
        let mut note = |line, command: &str, result: Result<(), String>| {
            checked += 1;
            let place = page.place(line);
            mistakes.extend(result.err().map(|why| format!("{place}: {command}: {why}")));
        };
        for (line, span) in page.spans() {
            let name = span.split(' ').next().unwrap();
            if span.starts_with("podtailor ") || helps.contains_key(name) {
                note(line, span, check_flags(span, &helps));
            }
        }
        let shell = Shell::new();
        for block in &page.blocks {
            if let Some(name) = file_name.captures(&block.text) {
                shell.save(&name[1], &block.text);
            }
            for invocation in invocations(block) {
                let command = &invocation.command;
                let mut result = check_flags(command, &helps);
                if !SERVERS.contains(&command.split(' ').nth(1).unwrap()) {
                    result = result.and_then(|()| check_run(&shell, &invocation));
                }
                note(block.line, command, result);
            }
        }
    }
    assert_none(&mistakes, checked);
}

#[test]
fn every_link_leads_somewhere_and_the_readme_leads_to_every_page() {
    let (pages, mut mistakes, mut checked) = (Page::all(), Vec::new(), 0);
    let mut unlisted: Vec<_> = pages.iter().map(|page| page.path.clone()).collect();
    unlisted.retain(|path| path.starts_with("docs"));
    for page in &pages {
        for (line, link) in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = match file {
                _ if file.contains("://") => continue,
                "" => page.path.clone(),
                file => page.path.with_file_name(file),
            };
            checked += 1;
            unlisted.retain(|path| page.path.starts_with("docs") || *path != target);
            let resolves = root().join(&target).exists()
                && (anchor.is_empty() || Page::read(target).has_anchor(anchor));
            mistakes.extend((!resolves).then(|| format!("{}: no {link}", page.place(line))));
        }
    }
    let unlisted = unlisted.iter().map(|path| path.display());
    mistakes.extend(unlisted.map(|path| format!("README.md: no link to {path}")));
    assert_none(&mistakes, checked);
}

#[test]
fn the_metrics_in_the_manual_are_those_that_the_program_registers() {
    let registration = regex(
        r#"(?:\.register(?:_with_unit)?\(|add\(\s*registry,|encode_descriptor\()\s*"(\w+)"|"(source_\w+)","#,
    );
    let suffix = regex("_(total|seconds|bytes)$");
    let stem = |name: &str| suffix.replace(name, "").into_owned();
    let mut registered = BTreeSet::new();
    let files = WalkDir::new(root().join("src"))
        .into_iter()
        .map(Result::unwrap);
    for file in files.filter(|it| it.file_type().is_file()) {
        let source = fs::read_to_string(file.path()).unwrap();
        let prefix = if file
            .path()
            .starts_with(root().join("src/features/headroom"))
        {
            "headroom_"
        } else {
            ""
        };
        let names = registration.captures_iter(&source);
        registered.extend(names.map(|found| {
            let (_, [name]) = found.extract();
            stem(&format!("{prefix}{}", name.trim_start_matches(prefix)))
        }));
    }
    let page = fs::read_to_string(root().join("docs/observability.md")).unwrap();
    let row = regex(r"(?m)^\| `([a-z_]+)` \|");
    let listed: BTreeSet<_> = row
        .captures_iter(&page)
        .map(|name| stem(&name[1]))
        .collect();
    assert_eq!(listed, registered);
}
