//! Functions, JMESPath and operators.

use serde_json::{Value, json};

use super::{evaluate, pod, run};

/// Each line is `expression => JSON`.
fn check(table: &str) {
    for line in table.trim().lines() {
        let (expression, expected) = line.rsplit_once(" => ").unwrap();
        let expected: Value = serde_json::from_str(expected).unwrap();
        assert_eq!(evaluate(expression), Ok(expected), "{expression}");
    }
}

#[test]
fn a_missing_key_fails_on_a_plain_path_and_is_null_elsewhere() {
    for path in [
        "absent",
        "request.object.absent.deeper",
        "request.object.absent[0]",
        "`1` && absent",
    ] {
        let error = evaluate(path).unwrap_err();
        assert!(error.contains("a key that is not there"), "{error}");
    }
    check(
        r#"
        request.object.absent || 'default' => "default"
        request.object.absent | [0] => null
        request.object | absent => null
        request.object.absent[] => null
        request.object.absent[?name] => null
        request.object.absent[0:1] => null
        request.object.absent == `null` => true
        request.object.spec.containers[5].name => null
        request.object.spec.containers[*].absent => []
        [request.object.absent] => [null]
    "#,
    );
}

#[test]
fn jmespath_selects_filters_and_slices() {
    check(
        r#"
        request.object.spec.[containers, initContainers][].name => ["job", "redis"]
        request.object.spec.containers[?!env].name | [0] => "redis"
        request.object.spec.containers[-1].{a: name b: `1.0`} => {"a": "redis", "b": 1}
        request.object.metadata.labels.* => ["ml"]
        sort_by(request.object.spec.containers, &image)[].name => ["redis", "job"]
        max_by(request.object.spec.containers, &length(name)).name => "redis"
        map(&env[0].name, request.object.spec.containers) => ["TOKEN", null]
        `[0,1,2,3,4]`[1:4:2] => [1, 3]
        `[0,1,2,3,4]`[3:0:-2] => [3, 1]
        `[0,1,2,3,4]`[9:-9:-1] => [4, 3, 2, 1, 0]
        [`2` > `1.5`, 'b' > 'a', `1` == `1.0`] => [true, null, true]
        [avg([`1`, `3`]), ceil(`1.2`), to_number('1.50')] => [2, 2, 1.5]
        'it\'s \d `raw`' => "it's \\d `raw`"
    "#,
    );
}

#[test]
fn string_functions_match_kyvernos() {
    check(
        r#"
        [compare('a', 'b'), equal_fold('Ab', 'aB'), to_boolean('TRUE')] => [-1, true, true]
        [replace('aaa', 'a', 'b', `2`), replace_all('ab', '', '-')] => ["bba", "-a-b-"]
        [trim('--a-', '-'), trim_prefix('ab', 'a'), truncate('abcdef', `3`)] => ["a", "b", "abc"]
        [split('a,b', ','), split('ab', '')] => [["a", "b"], ["a", "b"]]
        base64_decode(base64_encode('hé')) => "hé"
        [path_canonicalize('/a/../b//c/.'), path_canonicalize('../a/..')] => ["/b/c", ".."]
        truncate(sha256('a'), `8`) => "ca978112"
        to_string(['<']) => "[\"\\u003c\"]"
        [parse_json('[1.0]'), parse_yaml('[yes, 010]')] => [[1], [true, 8]]
        semver_compare('1.2.3', '>=1.0.0 <2.0.0') => true
        semver_compare('1.2.3-rc.1', '>=1.2.3 || 0.x') => false
        pattern_match('a*c?', 'abcd') => true
    "#,
    );
}

#[test]
fn regular_expressions_are_read_as_go_reads_them() {
    check(
        r#"
        regex_replace_all('^([^/]+)/(.*)', 'a/b/c', '${2}-$1') => "b/c-a"
        regex_replace_all('a*', 'baac', '-') => "-b-c-"
        regex_replace_all('\d+', `12`, `3`) => "3"
        regex_replace_all_literal('[\w-.]+', 'a-b.c d', '$1') => "$1 $1"
        regex_match('^\w$', 'é') => false
        regex_match('^[[:alpha:]]\/[^]][[&]\<\Q.*\E$', 'a/b[<.*') => true
    "#,
    );
}

#[test]
fn object_functions_match_kyvernos() {
    check(
        r#"
        items(request.object.metadata.labels, 'k', 'v') => [{"k": "team", "v": "ml"}]
        object_from_lists(['a', `1`], ['b']) => {"a": "b"}
        [lookup(`[1,2]`, `1`), lookup(request.object, 'absent')] => [2, null]
        label_match(`{"team": "ml"}`, request.object.metadata.labels) => true
        label_match(`{"team": "web"}`, request.object.metadata.labels) => false
    "#,
    );
}

#[test]
fn arithmetic_keeps_the_form_of_quantities_and_durations() {
    check(
        r#"
        [add('1Gi', '512Mi'), add('1', '500m'), add('1h', '30s')] => ["1536Mi", "1500m", "1h0m30s"]
        [subtract('1Gi', '1Gi'), subtract('1s', '1500ms')] => ["0", "-500ms"]
        [multiply('100Mi', `1.5`), multiply(`2`, '1.5h'), multiply('1e3', `2`)] => ["150Mi", "3h0m0s", "2e3"]
        [divide('1', `2`), divide('1000m', `3`), divide('1Gi', '1Mi')] => ["0", "333m", 1024]
        [modulo(`7`, `3`), modulo('7Mi', '3Mi'), round(`1.2345`, `2`)] => [1, "1Mi", 1.23]
        [sum(['1Gi', '1Gi']), sum([`1`, `2.5`])] => ["2Gi", 3.5]
    "#,
    );
    for impossible in [
        "divide(`1`, `0`)",
        "add(`1`, '1')",
        "multiply('8Ei', `1e30`)",
        "sum(`[]`)",
    ] {
        assert!(evaluate(impossible).is_err(), "{impossible}");
    }
}

#[test]
fn images_are_taken_apart() {
    check(
        r#"
        images.containers.job.[registry, path, tag, reference] => ["docker.io", "node", "latest", "docker.io/node:latest"]
        images.containers.redis.[registry, path, name, tag, digest] => ["localhost:5000", "acme/redis", "redis", "7", "sha256:ab"]
        images.containers.redis.jsonPointer => "/spec/containers/1/image"
        image_normalize('acme/node') => "docker.io/acme/node:latest"
    "#,
    );
}

#[test]
fn operators_compare_by_meaning() {
    let table = json!([
        ["ci-gpu", "Equals", "ci-*", true],
        ["1Gi", "Equals", "1024Mi", true],
        ["1h", "Equals", 3600, true],
        [1, "Equals", "1", true],
        ["1", "Equals", 1, false],
        [true, "NotEquals", "true", true],
        [null, "NotEquals", "a", false],
        [["a", "b"], "AnyIn", ["b*"], true],
        [["a", "b"], "AllIn", ["b*"], false],
        [["a", "b"], "AnyNotIn", "[\"a\"]", true],
        [["a", "b"], "AllNotIn", "c", true],
        [[2, 9], "AnyIn", "1-5", true],
        [[2, 9], "AllIn", "1-5", false],
        [[], "AllIn", ["a"], true],
        ["a", "AnyNotIn", "true", false],
        ["a", "In", ["a*"], true],
        [["a"], "In", ["a*"], false],
        ["a", "NotIn", ["b"], true],
        ["a", "NotIn", "b", false],
        ["2Gi", "GreaterThan", "900Mi", true],
        ["10", "GreaterThanOrEquals", 10, true],
        ["1.9.0", "LessThan", "1.10.0", true],
        ["90m", "LessThanOrEquals", "1h", false],
        ["90m", "DurationGreaterThan", 3600, true],
    ]);
    for row in table.as_array().unwrap() {
        let rule = json!({
            "preconditions": [{"key": row[0], "operator": row[1], "value": row[2]}],
            "mutate": {"patchStrategicMerge": {"held": true}},
        });
        assert_eq!(run(rule).unwrap() != pod(), row[3], "{row}");
    }
}
