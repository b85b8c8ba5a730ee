//! No policy and no pod may overflow the stack, exhaust memory or panic.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{compile, evaluate, run};
use crate::model::budget::{Account, Limits};

/// What Tokio gives a worker.
const STACK_BYTES: usize = 2 << 20;

fn on_a_small_stack(test: impl FnOnce() + Send + 'static) {
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(test).unwrap().join().unwrap();
}

fn assert_refused(result: Result<Value, String>, cause: &str) {
    let error = result.map(drop).unwrap_err();
    assert!(error.contains(cause), "{error}");
}

fn in_loops(levels: usize, list: &str, patch: &Value) -> Value {
    let innermost = json!({"list": list, "patchStrategicMerge": patch});
    let nested = (1..levels).fold(
        innermost,
        |inner, _| json!({"list": list, "foreach": [inner]}),
    );
    json!({"mutate": {"foreach": [nested]}})
}

#[test]
fn the_deepest_expression_that_loads_runs_in_the_deepest_loop() {
    on_a_small_stack(|| {
        let shapes = [
            ("(", ")"),
            ("[", "]"),
            ("!", ""),
            ("", ".a"),
            ("", "|@"),
            ("", "||a"),
            ("", "[]"),
            ("", "[*]"),
            ("", ".*"),
            ("", "[?@]"),
            ("", "[:]"),
            ("a.", ""),
            ("not_null(", ")"),
            ("map(&", ",`[1]`)"),
            ("`[1]`[?", "]"),
        ];
        for (before, after) in shapes {
            let rule = |depth: usize| {
                let text = format!("{{{{ {}a{} }}}}", before.repeat(depth), after.repeat(depth));
                let mut rule = in_loops(28, "`[1]`", &json!({"result": text}));
                rule["context"] = json!([{"name": "a", "variable": {"value": [{"a": [1]}]}}]);
                rule
            };
            let depths: Vec<usize> = (0..1000).collect();
            let refused = depths.partition_point(|depth| compile(rule(*depth)).is_ok());
            assert!(refused > 20, "{before}{after} stops at {refused}");
            assert_refused(run(rule(refused)), "nested too deeply");
            if let Err(error) = run(rule(refused - 1)) {
                assert!(error.contains("a value nested more than"), "{error}");
            }
        }
    });
}

#[test]
fn deep_values_are_refused_wherever_they_come_from() {
    on_a_small_stack(|| {
        let brackets = |depth: usize| format!("{}1{}", "[".repeat(depth), "]".repeat(depth));
        assert_refused(
            evaluate(&format!("parse_json('{}')", brackets(100))),
            "nested more than",
        );
        assert_refused(
            evaluate(&format!("parse_yaml('{}')", brackets(5000))),
            "not YAML",
        );
        assert_refused(
            run(json!({"mutate": {"patchesJson6902": brackets(5000)}})),
            "not valid YAML",
        );
        assert_refused(run(in_loops(40, "`[1]`", &json!({}))), "nested more than");
        assert_refused(
            evaluate(&format!("{}a{}", "{{ ".repeat(20), " }}".repeat(20))),
            "nested more than",
        );

        let patch = format!("- {{op: add, path: {}, value: 1}}", "/a".repeat(10_000));
        assert_refused(
            run(json!({"mutate": {"patchesJson6902": patch}})),
            "nested more than",
        );

        let mut context = vec![json!({"name": "a", "variable": {"jmesPath": "[a]"}}); 500];
        context[0]["variable"] = json!({"value": 1});
        let mutate = json!({"patchStrategicMerge": {"result": "{{ a }}"}});
        assert_refused(
            run(json!({"context": context, "mutate": mutate})),
            "nested more than",
        );
    });
}

#[test]
fn growth_is_refused_before_it_is_allocated() {
    let text = format!("'{}'", "a".repeat(20_000));
    let doubling = format!("{text}{}", "|[@,@]".repeat(30));
    for expression in [
        doubling,
        format!("replace_all({text}, '', {text})"),
        format!("regex_replace_all('a', {text}, {text})"),
        format!("join({text}, split({text}, ''))"),
        format!("items(split({text}, ''), {text}, 'v')"),
    ] {
        assert_refused(evaluate(&expression), "more than 64 MiB");
    }
}

#[test]
fn ignoring_case_in_wide_classes_is_refused_before_it_is_compiled() {
    let search = |class: &str| {
        let expression = format!("regex_match('(?i){}', 'a')", class.repeat(100));
        Account::new(Limits::ADMISSION).pay_for(|| evaluate(&expression))
    };
    assert_eq!(search("[a-z]?"), Ok(json!(true)));
    assert_refused(search(r"\p{Any}?"), "steps");
}

#[test]
fn a_rule_cannot_grow_a_pod_without_end() {
    let copies = |count: usize| {
        let first = format!("- {{op: add, path: /a/-, value: {}}}\n", "a".repeat(50_000));
        let patch = first + &"- {op: copy, from: /a, path: /a/-}\n".repeat(count);
        run(json!({"mutate": {"patchesJson6902": patch}}))
    };
    assert_refused(copies(8), "larger than 8 MiB");
    assert_refused(copies(40), "more than 64 MiB");
}

#[test]
fn loops_that_would_run_for_ever_are_stopped() {
    let list = format!("split('{}', '')", "a".repeat(1000));
    assert_refused(
        run(in_loops(10, &list, &json!({"a": "b".repeat(100_000)}))),
        "more than 64 MiB",
    );
}

fn soup(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..10).prop_map(|pieces| pieces.concat())
}

const SYNTAX: &[&str] = &[
    "{{", "}}", "{", "}", "\\", "'", "\"", "`", "[", "]", "(", ")", ":", ",", ".", "*", "@", "&",
    "|", "-", "é", "a", "1", " ", "$(", "./", "request", "keys(", "\n- ",
];
const VALUES: &[&str] = &[
    "1",
    "0",
    "9999999999999999999",
    ".",
    "-",
    "!",
    "e",
    "Ei",
    "h",
    "n",
    "x",
    "é",
    "µs",
    ">",
    "=",
    " ",
    "|",
    "*",
    "[",
    "]",
    "^",
    ":",
    "\\",
    "Q",
    "p",
    "w",
    "$",
    "/",
    "..",
];
const FUNCTIONS: &[&str] = &[
    "add",
    "subtract",
    "multiply",
    "divide",
    "modulo",
    "round",
    "semver_compare",
    "regex_match",
    "truncate",
    "lookup",
    "split",
    "trim",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_in_a_policy_gives_a_pod_or_an_error(text in soup(SYNTAX)) {
        for mutate in [
            json!({"patchStrategicMerge": {"result": format!("{{{{ {text} }}}}")}}),
            json!({"patchStrategicMerge": {&text: &text}}),
            json!({"patchesJson6902": &text}),
        ] {
            match run(json!({"mutate": mutate})) {
                Ok(pod) => prop_assert_eq!(&pod["metadata"]["name"], "build"),
                Err(error) => prop_assert!(!error.is_empty()),
            }
        }
    }

    #[test]
    fn any_operands_give_a_result_or_name_their_function(
        function in prop::sample::select(FUNCTIONS),
        left in soup(VALUES),
        right in prop_oneof![soup(VALUES).prop_map(Value::from), any::<f64>().prop_map(Value::from)],
    ) {
        let result = run(json!({
            "context": [{"name": "o", "variable": {"value": [left, right]}}],
            "preconditions": {"any": [
                {"key": left, "operator": "LessThan", "value": right},
                {"key": left, "operator": "AnyIn", "value": right},
                {"key": 1, "operator": "Equals", "value": 1},
            ]},
            "mutate": {"patchStrategicMerge": {
                "result": format!("{{{{ {function}(o[0], o[1]) }}}}"),
                "spec": {"containers": [{"(name)": left, "tty": true}]},
            }},
        }));
        if let Err(error) = result {
            prop_assert!(error.contains(&format!("{function}(): ")), "{}", error);
        }
    }
}
