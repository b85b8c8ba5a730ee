use std::thread;

use super::*;
use crate::expression::Expression;

const OVER_BUDGET: &str = "it costs more than an expression may";

/// `body`, with `s` bound to a string of 100,000 bytes.
fn with_long_string(body: &str) -> String {
    let grow = ".replace('a', 'aaaaaaaaaa')".repeat(5);
    format!("['a'{grow}].map(s, {body})")
}

#[test]
fn runaway_work_is_stopped() {
    let double = |body: &str| format!(".map(x, {body})").repeat(12);
    for source in [
        "lists.range(999999).size()".to_owned(),
        "lists.range(9223372036854775807)".to_owned(),
        "lists.range(5000).distinct()".to_owned(),
        "lists.range(3000).all(a, lists.range(3000).all(b, true))".to_owned(),
        format!("['a']{}", double("x + x + x + x + x + x")),
        format!("[1]{}", double("[x, x, x, x, x, x]")),
        format!("[1]{}", double("[[[[[[x]]]]]]")),
        with_long_string("s.replace('', s)"),
        with_long_string("lists.range(2000).map(n, '').join(s)"),
        with_long_string("(s + s + s + s).split('').size()"),
        with_long_string("s.indexOf(s.substring(50000) + 'b')"),
        with_long_string("s.findAll('a*b|a')"),
        with_long_string("s.matches('(a|aa){400}b')"),
        with_long_string("lists.range(2000).all(n, s == s)"),
        with_long_string(
            "[[optional.of({'a': [s, 1]})]].all(o, lists.range(2000).all(n, has(o[0].a)))",
        ),
    ] {
        let error = evaluate(&source).unwrap_err();
        assert!(error.ends_with(OVER_BUDGET), "{error}");
    }
}

#[test]
fn running_out_cannot_be_swallowed_and_does_not_affect_the_next_evaluation() {
    for source in [
        "lists.range(999999) == [] || true",
        "[999999, 0].exists(n, lists.range(n) == [])",
    ] {
        assert!(evaluate(source).unwrap_err().ends_with(OVER_BUDGET));
        assert_eq!(evaluate("size(scaleSet)"), Ok(json!(8)));
    }
}

#[test]
fn the_expressions_of_one_string_share_a_budget() {
    let costly = whole(&(with_long_string("lists.range(60).all(n, s != '')") + "[0]"));
    let run = |text: &str| Template::compile(text).unwrap().evaluate(&facts());
    assert_eq!(run(&costly), Ok(json!(true)));
    let error = run(&costly.repeat(2)).unwrap_err();
    assert!(error.to_string().ends_with(OVER_BUDGET));
}

#[test]
fn a_result_is_limited_in_size() {
    let error = evaluate(&with_long_string("lists.range(11).map(n, s)")).unwrap_err();
    assert!(
        error.ends_with("its result is larger than 1 MiB"),
        "{error}"
    );
}

#[test]
fn ordinary_work_on_a_large_pod_is_within_the_budget() {
    let variable = |n| json!({"name": format!("V{n}"), "value": "x".repeat(1000)});
    let container = json!({"name": "job", "env": (0..1000).map(variable).collect::<Value>()});
    let pod = Facts(json!({"object": {"spec": {"containers": [container]}}}));
    let source =
        "object.spec.containers.all(c, c.env.all(e, e.name.matches('^V') && e.name != c.name))";
    assert_eq!(Expression::compile(source).unwrap().holds(&pod), Ok(true));
}

#[test]
fn oversized_sources_and_patterns_are_refused() {
    for (source, expected) in [
        (format!("'{}'", "a".repeat(4095)), "is 4097 bytes long"),
        ("'a'.matches('(a{99}){99}')".to_owned(), "it is too large"),
        (
            format!("'a'.matches('{}a{}')", "(".repeat(900), ")".repeat(900)),
            "nested",
        ),
        (["'a'.matches('a')"; 17].join("||"), "more than 16 patterns"),
        (
            format!("'a'.matches(r'(?i){}')", r"\p{Any}".repeat(9)),
            "more than 8 character classes",
        ),
    ] {
        let message = Expression::compile(&source).unwrap_err().message;
        assert!(message.contains(expected), "{message}");
    }
}

/// A stack overflow would abort the test run.
#[test]
fn the_deepest_expression_of_each_shape_runs_on_a_small_stack() {
    // What goes before, in the middle and after, and the depth that the manual promises.
    let shapes = [
        ("(", "1", ")", 30),
        ("[", "1", "]", 30),
        ("{'a': ", "1", "}", 30),
        ("", "scaleSet", " + scaleSet", 30),
        ("false ? 1 : ", "1", "", 30),
        ("dyn(", "1", ")", 15),
        ("", "scaleSet", ".replace('a', 'b')", 15),
        ("", "[1]", ".map(x, x)", 15),
        ("[1].map(x, ", "x", ")", 8),
        ("[1].all(x, ", "true", ")", 8),
        ("", "[1]", ".sortBy(x, x)", 8),
        ("", "env.?SIZE", ".optMap(x, x)", 8),
    ];
    let climb = move || {
        for (before, middle, after, promised) in shapes {
            let compile = |depth: usize| {
                let source = format!("{}{middle}{}", before.repeat(depth), after.repeat(depth));
                Template::compile(&whole(&format!("{source} == 0")))
            };
            let deepest = (promised..).map_while(|depth| compile(depth).ok()).last();
            let deepest = deepest.unwrap_or_else(|| panic!("{before}{middle}{after}"));
            assert_eq!(deepest.evaluate(&facts()), Ok(json!(false)));
            let most = 4000 / (before.len() + after.len());
            let refusal = compile(most).unwrap_err().message;
            assert_eq!(refusal, "the expression is nested too deeply");
        }
    };
    let small_stack = thread::Builder::new().stack_size(2 << 20);
    small_stack.spawn(climb).unwrap().join().unwrap();
}
