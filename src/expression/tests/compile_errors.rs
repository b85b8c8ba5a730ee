use super::*;
use crate::expression::Expression;

#[test]
fn a_misspelt_name_is_a_load_error_with_a_suggestion() {
    for (source, message, help) in [
        (
            "objcet.spec",
            "unknown variable `objcet`",
            "did you mean `object`?",
        ),
        (
            "scaleset",
            "unknown variable `scaleset`",
            "did you mean `scaleSet`?",
        ),
        (
            "[1].all(item, itme)",
            "unknown variable `itme`",
            "did you mean `item`?",
        ),
        (
            "[1].all(x, x) && x",
            "unknown variable `x`",
            "the variables are object, container, env, runner, scaleSet, job, requests, limits",
        ),
        (
            "job.repo",
            "`job` has no field `repo`",
            "did you mean `repository`?",
        ),
        (
            "has(job.runID)",
            "`job` has no field `runID`",
            "did you mean `runId`?",
        ),
        (
            "job['nmae']",
            "`job` has no field `nmae`",
            "did you mean `name`?",
        ),
        (
            "job.?zzz",
            "`job` has no field `zzz`",
            "its fields are repository, workflow, workflowRef, name, runId, isPullRequest, ref, event, attempt, actor",
        ),
        (
            "labelvalue('a')",
            "unknown function `labelvalue`",
            "did you mean `labelValue`?",
        ),
        (
            "env.exist(k, k)",
            "unknown function `exist`",
            "did you mean `exists`?",
        ),
        (
            "lists.rnage(1)",
            "unknown function `lists.rnage`",
            "did you mean `lists.range`?",
        ),
        (
            "startsWith('a', 'b')",
            "unknown function `startsWith`",
            "write it as `x.startsWith(...)`",
        ),
    ] {
        let error = Expression::compile(source).unwrap_err();
        assert_eq!(
            (&*error.message, error.help.as_deref()),
            (message, Some(help))
        );
    }
}

#[test]
fn other_load_errors_name_their_cause_on_one_line() {
    for (text, expected) in [
        ("${{ }}", "the expression is empty"),
        ("a ${{ env.A }", "`${{ env.A }` is never closed"),
        ("${{ 'a }}\n", "`${{ 'a }}` is never closed"),
        (
            "${{ 1 + }}",
            "syntax error at column 4 of `1 +`: it ends too soon",
        ),
        (
            "${{ 1 +\n* 2 }}",
            "syntax error at line 2, column 1 of `1 + * 2`: ",
        ),
        ("${{ env.A = 'b' }}", "syntax error at column 7 "),
        ("${{ Pod{a: 1} }}", "unknown type `Pod`"),
        (
            "${{ 'a'.replace('b') }}",
            "`replace` takes 2 or 3 arguments, not 1",
        ),
        (
            "${{ 'a'.matches('(') }}",
            "cannot use the pattern `(`: unclosed group",
        ),
        (
            "${{ 'a'.find(env.A) }}",
            "the pattern of `find` must be a string literal",
        ),
    ] {
        let message = Template::compile(text).unwrap_err().message;
        assert!(
            message.starts_with(expected) && !message.contains('\n'),
            "{message}"
        );
    }
    let help = Expression::compile("${{ true }}").unwrap_err().help;
    assert_eq!(help.unwrap(), "this is CEL already: leave out the `${{ }}`");
}

#[test]
fn a_run_time_error_names_the_expression_and_the_cause_but_no_value() {
    for (source, cause) in [
        ("runner.metadata.name", "`runner` is not known for this pod"),
        (
            "object.spec.nodeName",
            "no such key `nodeName`; test for it with has(), or use `.?` and orValue()",
        ),
        (
            "{'a': 1}[env.TOKEN]",
            "a map lacks the key that was computed for it; test for it with `in`",
        ),
        ("env.TOKEN + 1", "`+` does not apply to (string, int)"),
        ("[] + env", "`+` does not apply to (map)"),
        ("[] + {1: 2}", "`+` does not apply to (map)"),
        ("env.TOKEN < 1", "`<` does not apply to (string, int)"),
        (
            "env.TOKEN.split(1)",
            "`split` does not apply to (string, int)",
        ),
        ("env.TOKEN ? 1 : 2", "expected bool, found string"),
        ("[env.TOKEN, 1].max()", "cannot compare int with string"),
        ("int(env.TOKEN)", "int() cannot convert its argument"),
        (
            "'a'.substring(int(env.PIN))",
            "substring() was given an index that is out of range",
        ),
        ("[1][int(env.PIN)]", "an index is outside its list"),
        ("int(env.PIN) / 0", "division by zero"),
        ("job.runId * job.runId", "a number overflows"),
        ("{env.TOKEN: 1, env.TOKEN: 2}", "a map repeats a key"),
        (
            "[].min()",
            "min() needs at least one item, and items that can be compared",
        ),
        ("[env.TOKEN].sum()", "sum() needs numbers"),
        (
            "env.?TOKEN",
            "its result holds an optional; end it with orValue()",
        ),
        (
            "{1: env.TOKEN}",
            "its result holds a map with a key that is not a string",
        ),
        ("1.0 / 0.0", "its result holds a number that is not finite"),
    ] {
        assert_eq!(
            evaluate(source),
            Err(format!("cannot evaluate `{source}`: {cause}"))
        );
    }
}
