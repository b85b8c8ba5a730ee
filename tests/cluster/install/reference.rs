//! Writes `docs/reference.md` from the program and the chart, and fails if the file differs.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    fmt::Write,
    fs,
};

use regex::Regex;
use serde_json::json;
use tokio::process::Command;

use super::features::granted;
use crate::harness::{RUNNER_NAMESPACE, Run, project_path, render_chart};

const HEAD: &str = "# Reference

<!-- Generated. To update it: UPDATE_REFERENCE=1 cargo test --test cluster reference -->

## Commands

The exit status is 0 if all is well, 2 for bad usage, and 1 if the input is wrong, a pod is refused or a check fails. A folder is read with its subfolders:
each `.yaml`, `.yml` and `.json` file that is not hidden, in the order of their names. A flag that several commands share is explained once. `--help` also names each flag's environment variable.
";

async fn help(command: &[&str]) -> String {
    let mut podtailor = Command::new(env!("CARGO_BIN_EXE_podtailor"));
    let text = podtailor.env_clear().args(command).arg("-h").run().await;
    let clean = |text: &str, pattern, with| {
        Regex::new(pattern)
            .unwrap()
            .replace_all(text, with)
            .into_owned()
    };
    // One line for each flag, whatever the width of the terminal.
    let text = clean(&text, r"\s*\n {8,}", "  ");
    let text = clean(
        &text,
        r"\s+\[env:\s+\w+=\]|(?m)^ +-h, --help\s+Print help.*\n?| +$",
        "",
    );
    clean(&text, r"(\S) {2,}", "$1 ").trim().to_owned()
}

async fn commands(page: &mut String) {
    let (overview, mut explained) = (help(&[]).await, BTreeSet::new());
    let flag = Regex::new(r"^ +(-\w, )?--[\w-]+( <\w+>)?").unwrap();
    for name in Regex::new(r"(?m)^  ([a-z]+) ")
        .unwrap()
        .captures_iter(&overview)
        .filter(|name| &name[1] != "help")
    {
        writeln!(page, "\n### {}\n\n```text", &name[1]).unwrap();
        for line in help(&[&name[1]]).await.lines() {
            let repeated = flag
                .find(line)
                .filter(|_| !explained.insert(line.to_owned()));
            writeln!(page, "{}", repeated.map_or(line, |flag| flag.as_str())).unwrap();
        }
        page.push_str("```\n");
    }
}

async fn grants(page: &mut String) {
    page.push_str("\n## Grants\n\nHere `arc-runners` is one of `runnerNamespaces`, and `team` one of `rulesNamespaces`.\n\n");
    page.push_str("| With | Account | Where | Resource | Verbs |\n|---|---|---|---|---|\n");
    let mut always = BTreeSet::new();
    let on = json!({"enabled": true});
    for (title, mut values) in [
        ("The defaults", json!({})),
        ("`rulesNamespaces`", json!({"rulesNamespaces": ["team"]})),
        (
            "`rulesNamespaceSelector`",
            json!({"rulesNamespaceSelector": {"matchLabels": {"a": "b"}}}),
        ),
        ("`headroom`", json!({"headroom": on})),
        ("`caches`", json!({"caches": on})),
        ("`busyRunners`", json!({"busyRunners": on})),
        ("`reports`", json!({"reports": on})),
        ("`history`", json!({"history": on})),
        (
            "`history`, from kubelets",
            json!({"history": {"enabled": true, "usageSource": "kubelet"}}),
        ),
    ] {
        values["runnerNamespaces"] = json!([RUNNER_NAMESPACE]);
        let all = granted(&render_chart(&values).await.unwrap());
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        for line in all.difference(&always) {
            let [account, verb, resource, name, _, place] = line.split(' ').collect::<Vec<_>>()[..]
            else {
                panic!("{line}");
            };
            let (account, name) = (
                account.trim_end_matches(':'),
                format!("/{name}").replace("/*", ""),
            );
            rows.entry(format!("{account} | {place} | `{resource}{name}`"))
                .or_default()
                .push(verb);
        }
        for (row, verbs) in rows {
            writeln!(page, "| {title} | {row} | {} |", verbs.join(", ")).unwrap();
        }
        if title.contains("history") || always.is_empty() {
            always = all;
        }
    }
}

#[tokio::test]
async fn the_reference_is_current() {
    let mut page = HEAD.to_owned();
    commands(&mut page).await;
    let values = fs::read_to_string(project_path("manifests/chart/values.yaml")).unwrap();
    writeln!(page, "\n## Chart values\n\nThe chart refuses a value that it does not know.\n\n```yaml\n{values}```").unwrap();
    grants(&mut page).await;

    let path = project_path("docs/reference.md");
    if env::var_os("UPDATE_REFERENCE").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "run this test with UPDATE_REFERENCE=1"
    );
}
