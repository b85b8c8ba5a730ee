use super::*;

/// `line:column path: message; help`, for each error.
fn errors(text: &str) -> Vec<String> {
    let describe = |problem: &Problem| {
        let (at, diagnostic) = (problem.position.unwrap(), &problem.diagnostic);
        format!(
            "{}:{} {}: {}; {}",
            at.line,
            at.column,
            diagnostic.path,
            diagnostic.message,
            diagnostic.help.as_deref().unwrap_or_default()
        )
    };
    load_text(text).errors().map(describe).collect()
}

#[track_caller]
fn assert_refused(text: &str, parts: &[&str]) {
    let errors = errors(text);
    assert!(
        matches!(&errors[..], [error] if parts.iter().all(|part| error.contains(part))),
        "{text}\n{errors:#?}"
    );
}

#[test]
fn a_faulty_rule_is_refused_with_its_place_and_a_suggestion() {
    for (key, parts) in [
        (
            "mach: {}",
            &["3:3 rules[0].mach: unknown field", "did you mean `match`?"][..],
        ),
        ("repositories: a/b", &["it belongs at `match.repositories`"]),
        (
            "nodeSelector: {}",
            &["it belongs at `mutate.patchStrategicMerge.spec.nodeSelector`"],
        ),
        (
            "mode: audt",
            &["3:9 rules[0].mode", "did you mean `audit`?"],
        ),
        (
            "ownedByRunner: maybe",
            &["expected true or false, found a string"],
        ),
        (
            "match: {pods: [workflow, steps]}",
            &["3:28 rules[0].match.pods[1]", "did you mean `step`?"],
        ),
        (
            "match: {scaleSets: []}",
            &["an empty list could mean all or none"],
        ),
        ("match: {scaleSets: }", &["found nothing"]),
        (
            "match: {selector: {matchExpressions: [{key: a, operator: In}]}}",
            &["take `values`"],
        ),
        (
            "match: {pods: runner, repositories: a/b}",
            &["match.repositories: this has no meaning for a runner pod"],
        ),
        (
            "preconditions: [scaleset == 'a']",
            &["preconditions[0]", "scaleSet"],
        ),
        (
            "deny: '${{ container.name }}'",
            &["`container` is not known here"],
        ),
        ("deny: true", &["`deny` takes a message"]),
        (
            "inherit: {spec: [volumes]}",
            &["cannot be inherited", "inherit.volumeMounts"],
        ),
        (
            "inherit: {spec: toleration}",
            &["did you mean `tolerations`?"],
        ),
        (
            "mutate: {patchesJson6902: [{op: add, path: /spec/nodeSelecter, value: {}}]}",
            &["patchesJson6902[0].path", "did you mean `nodeSelector`?"],
        ),
        (
            "mutate: {patchesJson6902: [{op: add, path: /metadata/labels/a.io/b, value: c}]}",
            &["write `~1`"],
        ),
        (
            "mutate: {patchesJson6902: [{op: add, path: /spec/hostname}]}",
            &["missing field `value`"],
        ),
        (
            "mutate: {patchesJson6902: [{op: copy, from: /spec/priority, path: /spec/hostname}]}",
            &["another type"],
        ),
        (
            "mutate: {patchesJson6902: 'op: add'}",
            &["expected a list of operations"],
        ),
    ] {
        assert_refused(&format!("rules:\n- name: a\n  {key}\n"), parts);
    }
}

#[test]
fn a_faulty_part_of_a_pod_is_refused_with_its_place_and_a_suggestion() {
    for (field, parts) in [
        (
            "nodeselector: {}",
            &[
                "6:9 rules[0].mutate.patchStrategicMerge.spec.nodeselector",
                "did you mean `nodeSelector`?",
            ][..],
        ),
        (
            "volumeMounts: []",
            &["it belongs at `spec.containers[].volumeMounts`"],
        ),
        ("labels: {}", &["it belongs at `metadata.labels`"]),
        ("tolerations: {key: a}", &["expected a list, found a map"]),
        ("nodeSelector: [a]", &["expected a map, found a list"]),
        (
            "nodeSelector: {a: b/c}",
            &["`b/c` is not a valid label value"],
        ),
        ("nodeSelector: {a b: c}", &["`a b` is not a valid key"]),
        ("nodeSelector: {'${{ scaleSet }}': c}", &["not in a key"]),
        ("nodeSelector: 'a${{ scaleSet }}'", &["alone in its string"]),
        ("priority: 3000000000", &["expected a number from"]),
        (
            "overhead: {memory: 4 GB}",
            &["6:28", "`4 GB` is not a quantity; did you mean `4Gi`?"],
        ),
        ("overhead: {cpu: -1}", &["negative"]),
        (
            "containers: [{(name): '*'}]",
            &["the only anchor is `+(key)`"],
        ),
        ("containers: [{image: a}]", &["missing field `name`"]),
        (
            "volumes: [{name: a}, {name: a}]",
            &["volumes[1].name", "repeated"],
        ),
        (
            "volumes: [{name: a, emptyDir: {}, hostPath: {}}]",
            &["cannot both be set"],
        ),
        (
            "volumes: [{name: a, $patch: remove}]",
            &["unknown directive"],
        ),
    ] {
        assert_refused(
            &format!(
                "rules:\n- name: a\n  mutate:\n    patchStrategicMerge:\n      spec:\n        {field}\n"
            ),
            parts,
        );
    }
}

#[test]
fn a_faulty_file_is_refused_with_its_place() {
    for (text, parts) in [
        (
            "rules:\n- name: a\n---\nrules:\n- name: a\n",
            &["5:9", "the name `a` is repeated", "rules.yaml:2"][..],
        ),
        ("rules:\n- mode: audit\n", &["2:3", "missing field `name`"]),
        ("rules:\n- name: a,b\n", &["not a usable name"]),
        ("rules:\n-\n", &["found nothing"]),
        ("rules:\n- name: a\n  name: b\n", &["3:3", "duplicate"]),
        ("rules: {name: a}\n", &["expected a list"]),
        ("rule: []\n", &["did you mean `rules`?"]),
        ("- name: a\n", &["under a top-level `rules:`"]),
        ("rules:\n- name: a\nmatch: {}\n", &["3:1", "indent it"]),
        ("kind: Configmap\n", &["did you mean `ConfigMap`?"]),
        (
            "rules:\n- name:\u{a0}a\n  mode: audit\n",
            &["line 2 has a no-break space"],
        ),
        ("kind: Deployment\n", &["a Deployment holds no rules"]),
        (
            "kind: ConfigMap\ndata:\n  a:\n    rules: []\n",
            &["put `|` after the key"],
        ),
    ] {
        assert_refused(text, parts);
    }
}

#[test]
fn every_fault_is_reported_at_the_line_of_the_file_that_embeds_it() {
    let text = "kind: ConfigMap\ndata:\n  a: |\n\n    # comment\n    rules:\n    - {name: a, mod: audit}\n    - name: b\n      onError: ignore\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n")] {
        let places: Vec<_> = errors(&text)
            .iter()
            .map(|error| error.split(' ').next().unwrap().to_owned())
            .collect();
        assert_eq!(places, ["7:17", "9:16"]);
    }
}

#[test]
fn a_rule_reads_the_same_however_the_file_was_saved() {
    let block = "rules:\n- name: a\n  match:\n    env:\n      V: 1.10\n  mode: audit\n";
    let compiled = |text: &str| {
        let loaded = load_text(text);
        assert!(loaded.problems.is_empty(), "{text}: {:?}", loaded.problems);
        let described = loaded.rules().map(|rule| {
            // The version follows what was written, and `V: [1.10]` is not written as `V: 1.10` is.
            let version = format!("{:?}", rule.fingerprint.version);
            (format!("{rule:?}").replace(&*rule.place, "")).replace(&version, "")
        });
        format!("[{}]", described.collect::<String>())
    };
    for text in [
        &block.replace('\n', "\r\n"),
        &format!("\u{feff}{block}"),
        &format!(
            "# é\n---\n# nothing\n---\n{}...\n---\n",
            block.replace("1.10", "1.10 # comment")
        ),
        "{rules: [{name: a, match: {env: {V: [1.10]}}, mode: audit}]}",
        "{\n\t\"rules\": [{\"name\":\"\\u0061\",\"match\":{\"env\":{\"V\":1.10}},\"mode\":\"audit\"}]\n}",
        "x-base: &base {mode: audit, name: other}\nx-v: &v 1.10\nrules:\n- <<: *base\n  name: a\n  match: {env: {V: *v}}\n  exclude:\n",
    ] {
        assert_eq!(compiled(text), compiled(block), "{text}");
    }
    for empty in [
        "",
        "\u{feff}",
        "# nothing\n",
        "---\n",
        "rules:\n",
        "rules: []",
    ] {
        assert_eq!(compiled(empty), "[]");
    }
}

#[test]
fn runaway_aliases_and_nesting_are_refused_and_a_well_used_anchor_is_not() {
    let levels = (1..30).map(|n| {
        format!(
            "x-{n}: &a{n} [{}]\n",
            vec![format!("*a{}", n - 1); 9].join(",")
        )
    });
    let doubling = levels.fold("x-0: &a0 [x]\n".to_owned(), |text, level| text + &level);
    let repeated_text = format!(
        "x-a: &a {}\nx-b: [{}]",
        "x".repeat(100_000),
        "*a,".repeat(1000)
    );
    for text in [
        doubling,
        repeated_text,
        "[".repeat(100_000),
        format!("{}{}", "[".repeat(70), "]".repeat(70)),
    ] {
        assert_refused(
            &text,
            &["too large or too deep", "250000 values, 40 levels"],
        );
    }
    let shared = (0..1000).fold("x-a: &a {mode: audit}\nrules:\n".to_owned(), |text, n| {
        format!("{text}- {{name: r{n}, <<: *a}}\n")
    });
    assert_eq!(load_text(&shared).rules().count(), 1000);
}

#[test]
fn a_pattern_that_can_never_match_loads_with_a_warning() {
    let loaded = load_text("rules: [{name: a, match: {repositories: trainer, scaleSets: 'a, b'}}]");
    assert_eq!((loaded.is_broken(), loaded.problems.len()), (false, 2));
}
