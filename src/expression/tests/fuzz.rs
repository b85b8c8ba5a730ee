use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;
use crate::expression::{label_value, names};

const ATOMS: &str = r"0 1 -1 2 9223372036854775807 -9223372036854775808 18446744073709551615u 0u
    0.5 1e308 (0.0/0.0) true null '' 'é😀' '%s%.9f%x' b'\xff' [] {} [1,2.0] ['b','a'] int
    env env.TOKEN env.?TOKEN [env.TOKEN] object container.env job.runId runner optional.none()";
const OPERATORS: &str = "+ - * / % == != < >= in && ||";
const DEBRIS: &str = r#"( ) [ ] { } }} ${{ . .? ? : , ! ' " ''' r b \ ` // é \u12 '\ud800' '\400'
    b'\u00e9' 0x 1e 1. x has map all sortBy optMap as"#;

fn word(words: &'static str) -> impl Strategy<Value = String> {
    select(words.split_whitespace().collect::<Vec<_>>()).prop_map(str::to_owned)
}

/// Well-formed, but with no regard for types.
fn expression() -> impl Strategy<Value = String> {
    word(ATOMS).prop_recursive(2, 8, 3, |inner| {
        let call = |table| (select(table), vec(inner.clone(), 3), any::<bool>());
        let spell = |((name, takes), mut arguments, all): (names::Signature, Vec<String>, bool)| {
            arguments.truncate(if all { *takes.end() } else { *takes.start() });
            format!("{name}({})", arguments.join(", "))
        };
        let pair = (inner.clone(), inner.clone());
        let macros = word("map filter all exists exists_one sortBy optMap");
        prop_oneof![
            4 => (inner.clone(), call(names::METHODS).prop_map(spell))
                .prop_map(|(a, call)| format!("({a}).{call}")),
            1 => call(names::FUNCTIONS).prop_map(spell),
            2 => (pair.clone(), word(OPERATORS)).prop_map(|((a, b), op)| format!("({a} {op} {b})")),
            1 => (pair.clone(), macros).prop_map(|((a, b), name)| format!("({a}).{name}(x, {b})")),
            1 => pair.clone().prop_map(|(a, b)| format!("({a})[{b}]")),
            1 => pair.prop_map(|(a, b)| format!("{{{a}: -({b})}}")),
        ]
    })
}

fn check(text: &str) {
    match Template::compile(text) {
        Ok(template) => {
            let outcome = template.evaluate(&facts());
            assert!(!format!("{:?}", outcome.as_ref().err()).contains(SECRET));
            assert_eq!(template.evaluate(&facts()), outcome);
        }
        Err(error) => {
            assert!(!error.message.contains('\n'), "{error}");
            assert!(!error.message.contains("crashed"), "{error}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_expression_is_repeatable_and_keeps_secrets_out_of_errors(source in expression()) {
        check(&whole(&source));
    }

    #[test]
    fn broken_syntax_never_panics(
        words in vec(prop_oneof![word(ATOMS), word(OPERATORS), word(DEBRIS), word(DEBRIS)], 0..10),
    ) {
        check(&whole(&words.concat()));
    }

    #[test]
    fn any_text_becomes_a_valid_label_value(text in "[-_./ aZ9é\n]{0,120}") {
        let value = label_value(&text);
        let is_edge = |c: char| !c.is_ascii_alphanumeric();
        prop_assert!(value.len() <= 63 && !value.starts_with(is_edge) && !value.ends_with(is_edge));
        prop_assert!(value.chars().all(|c| !is_edge(c) || "-_.".contains(c)));
        prop_assert_eq!(label_value(&value), value);
    }
}
