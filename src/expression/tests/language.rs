use std::cell::RefCell;

use super::*;
use crate::expression::json::{Access, Selection};
use crate::expression::{Expression, label_value, names};

#[test]
fn variables_are_read_by_any_kind_of_path() {
    assert_results(&[
        ("object.metadata.labels['runner-pod']", json!("r")),
        ("object.spec.containers[1].name", json!("redis")),
        ("object.spec.containers[2 - 1].name", json!("redis")),
        ("object.spec.containers[1u].name", json!("redis")),
        ("object.spec.priority + 1", json!(8)),
        ("job.runId", json!(12_345_678_901_i64)),
        ("scaleSet + '/' + container.name", json!("gpu-a100/job")),
        (
            "[object.metadata.labels.a, size(object.metadata.labels)]",
            json!(["1", 3]),
        ),
        (
            "[size(object.metadata.labels), object.metadata.labels.a]",
            json!([3, "1"]),
        ),
        (
            "[has(object.spec.priority), has(object.spec.nodeName)]",
            json!([true, false]),
        ),
        (
            "object.?spec.?nodeSelector.pool.orValue('none')",
            json!("none"),
        ),
        ("object.metadata.labels[?'a'].orValue('none')", json!("1")),
        (
            "object.spec.containers[?5].name.orValue('none')",
            json!("none"),
        ),
        ("container.?image.optMap(i, i.size()).value()", json!(25)),
        ("{?'a': container.?nothing, 'b': null}", json!({"b": null})),
        ("type(job.runId) == int", json!(true)),
    ]);
}

#[test]
fn an_absent_environment_variable_reads_as_empty_but_is_not_present() {
    assert_results(&[
        (
            "[env.SIZE, env.NONE, env['NONE'], env['NO' + 'NE']]",
            json!(["large", "", "", ""]),
        ),
        (
            "['SIZE', 'NONE'].map(name, env[name])",
            json!(["large", ""]),
        ),
        ("[has(env.EMPTY), has(env.NONE)]", json!([true, false])),
        (
            "['EMPTY' in env, env.NONE == '' && 'NONE' in env]",
            json!([true, false]),
        ),
        ("env.?NONE.orValue('small')", json!("small")),
    ]);
}

#[test]
fn a_macros_variable_shadows_a_rules_only_inside_it() {
    assert_results(&[
        (
            "[{'x': 1}].map(job, job.x) + [job.workflow]",
            json!([1, "ci.yml"]),
        ),
        (
            "container.env.map(container, container.name)",
            json!(["TOKEN"]),
        ),
        ("[[2, 1]].map(lists, lists.sort())", json!([[1, 2]])),
    ]);
    assert!(evaluate("[{}].map(env, env.X)").is_err());
    let shadowing = Expression::compile("object.spec.containers.all(container, container.tty)");
    assert_eq!(shadowing.unwrap().variables(), [Variable::Object]);
}

#[test]
fn a_map_is_visited_in_the_order_of_its_keys() {
    assert_results(&[("env.map(k, k)", json!(["EMPTY", "PIN", "SIZE", "TOKEN"]))]);
}

#[test]
fn the_string_functions_work() {
    assert_results(&[
        (
            "container.image.replace('docker.io', 'mirror')",
            json!("mirror/library/node:22"),
        ),
        ("'aaa'.replace('a', 'b', 2)", json!("bba")),
        ("job.repository.split('/')", json!(["acme", "trainer"])),
        (
            "'a,b,c'.split(',', 2).join('|') + ['x', 'y'].join()",
            json!("a|b,cxy"),
        ),
        (
            "['héllo'.indexOf('l'), 'héllo'.lastIndexOf('l'), 'aba'.indexOf('a', 1)]",
            json!([2, 3, 2]),
        ),
        (
            "' Ab '.trim().lowerAscii().upperAscii().reverse()",
            json!("BA"),
        ),
        ("'héllo'.substring(1, 3) + 'abc'.charAt(2)", json!("élc")),
        (
            "'%s-%d'.format(['a', 2]) + strings.quote('b')",
            json!("a-2\"b\""),
        ),
        (
            "[scaleSet.startsWith('gpu'), scaleSet.endsWith('x'), scaleSet.contains('-')]",
            json!([true, false, true]),
        ),
        ("labelValue(job.repository)", json!("acme-trainer")),
    ]);
}

#[test]
fn patterns_work_as_in_re2() {
    assert_results(&[
        ("scaleSet.find('(?i)[A-Z]+')", json!("gpu")),
        (
            "[scaleSet.matches('^gpu-'), matches(scaleSet, '^cpu-')]",
            json!([true, false]),
        ),
        (
            "['abc 123'.find('[0-9]+'), 'abc'.find('[0-9]+')]",
            json!(["123", ""]),
        ),
        (r"'1 22 333'.findAll(r'\d+')", json!(["1", "22", "333"])),
        (r"'1 22 333'.findAll(r'\b\S+', 2)", json!(["1", "22"])),
        (r"'é-a_1'.find(r'[\w-]{1,63}')", json!("-a_1")),
        (
            r"r'\d'.matches(r'^\\d$') && 'é'.matches('^.$')",
            json!(true),
        ),
    ]);
}

#[test]
fn the_list_functions_work() {
    assert_results(&[
        (
            "[[1, 1, 2].isSorted(), ['b', 'a'].isSorted(), [].isSorted()]",
            json!([true, false, true]),
        ),
        (
            "[[1, 2].sum(), [0.5, 1.0].sum(), [].sum()]",
            json!([3, 1.5, 0]),
        ),
        ("[[2, 1, 3].min(), ['a', 'c', 'b'].max()]", json!([1, "c"])),
        (
            "[[5, 6, 5].indexOf(5), [5, 6, 5].lastIndexOf(5), [5].indexOf(7)]",
            json!([0, 2, -1]),
        ),
        (
            "[[3, 1], [3, 2]].flatten().distinct().sort().reverse().slice(0, 2)",
            json!([3, 2]),
        ),
        (
            "lists.range(4).filter(n, n > 0).sortBy(n, -n)",
            json!([3, 2, 1]),
        ),
        (
            "[1, 2].exists_one(n, n > 1) && [1, 2].all(n, n > 0)",
            json!(true),
        ),
    ]);
}

#[test]
fn every_function_that_loads_exists_at_run_time_and_is_in_the_manual() {
    let manual = include_str!("../../../docs/expressions.md");
    for (receiver, table) in [("", names::FUNCTIONS), ("container.", names::METHODS)] {
        for (name, takes) in table {
            assert!(manual.contains(&format!("{name}(")), "{name}");
            let argument = match *name {
                "has" => "env.X",
                "matches" | "find" | "findAll" => "'a'",
                _ if name.starts_with("regex.") => "'a'",
                _ => "scaleSet",
            };
            let mut arguments = vec![argument; *takes.end()];
            if name.starts_with("transform") || name.starts_with("exists") || *name == "all" {
                arguments[0] = "key";
            }
            let arguments = arguments.join(", ");
            let outcome = evaluate(&format!("{receiver}{name}({arguments})"));
            assert!(
                !outcome.is_err_and(|e| e.contains("is not known")),
                "{name}"
            );
        }
    }
}

#[test]
fn a_precondition_must_be_a_boolean() {
    let holds = |source| Expression::compile(source).unwrap().holds(&facts());
    assert_eq!(holds("env.SIZE == 'large'"), Ok(true));
    assert_eq!(holds("env.SIZE == 'small'"), Ok(false));
    assert_eq!(
        holds("env.SIZE").unwrap_err().to_string(),
        "cannot evaluate `env.SIZE`: a precondition must be true or false, but this is a string"
    );
}

#[test]
fn the_scope_is_asked_once_for_each_variable_that_is_named() {
    struct Asked(RefCell<Vec<Variable>>);
    impl Scope for Asked {
        fn variable(&self, variable: Variable) -> Option<Cow<'_, Value>> {
            self.0.borrow_mut().push(variable);
            Some(Cow::Owned(json!({"name": "a"})))
        }
    }
    let source = "job.name == env.name && job.name != ''";
    let (expression, asked) = (
        Expression::compile(source).unwrap(),
        Asked(RefCell::default()),
    );
    assert_eq!(expression.source(), source);
    assert_eq!(expression.holds(&asked), Ok(true));
    assert_eq!(*asked.0.borrow(), [Variable::Job, Variable::Env]);
}

#[test]
fn only_what_is_read_is_converted() {
    let mut selection = Selection::NOTHING;
    selection.add([Access::Key("list".into()), Access::Index(1)].into_iter());
    let value = json!({"list": [{"a": 1}, {"b": 2}], "other": 3});
    let converted = crate::expression::json::from_cel(&*selection.convert(&value));
    assert_eq!(converted, Ok(json!({"list": [null, {"b": 2}]})));
}

#[test]
fn label_values_are_readable_and_stay_distinct() {
    let longest = "a".repeat(63);
    for valid in ["", "a", "A--b_.c", &longest] {
        assert_eq!(label_value(valid), valid);
    }
    assert_eq!(label_value("acme/trainer"), "acme-trainer");
    assert_eq!(label_value("_test (ubuntu, 3.11)"), "test-ubuntu-3.11");
    // The hashes are from sha256sum.
    assert_eq!(label_value("テスト"), "8a535a3f");
    assert_eq!(label_value(&"a".repeat(64)), "a".repeat(54) + "-ffe054fe");
    assert_ne!(label_value(&"a".repeat(64)), label_value(&"a".repeat(65)));
}
