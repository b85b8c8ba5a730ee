//! The libraries of Kubernetes and Kyverno. `tests/cluster/policies` holds Kubernetes' against a real API server.

use serde_json::json;

use super::{SECRET, assert_results, evaluate, whole};
use crate::expression::Template;

#[test]
fn requests_and_limits_are_quantities_and_an_absent_one_is_zero() {
    assert_results(&[
        ("requests.cpu", json!("1500m")),
        ("requests.cpu.compareTo(quantity('2'))", json!(-1)),
        (
            "requests['memory'].add(quantity('1Gi')).sub(1024)",
            json!("3145727Ki"),
        ),
        ("limits['nvidia.com/' + 'gpu'].sign()", json!(0)),
        ("limits.cpu == quantity('0m')", json!(true)),
        ("quantity('1.5Ki').asInteger()", json!(1536)),
        (
            "[has(requests.cpu), has(limits.cpu), 'memory' in requests]",
            json!([true, false, true]),
        ),
        (
            "requests.filter(name, requests[name].isInteger())",
            json!(["memory"]),
        ),
        (
            "[requests.cpu.asApproximateFloat(), requests.memory.asInteger()]",
            json!([1.5, 2_147_483_648_i64]),
        ),
    ]);
}

#[test]
fn an_amount_compares_with_a_number_or_with_text_on_either_side() {
    assert_results(&[
        (
            "[requests.cpu <= 16, requests.cpu > 1.5, 2 > requests.cpu]",
            json!([true, false, true]),
        ),
        (
            "[requests.cpu == 1.5, '1500m' != requests.cpu]",
            json!([true, false]),
        ),
        (
            "[requests.memory < '3Gi', limits['nvidia.com/gpu'] == 0]",
            json!([true, true]),
        ),
        (
            "[requests.cpu > limits.cpu, requests.cpu.add(1) >= 2.5]",
            json!([true, true]),
        ),
    ]);
    assert!(evaluate("requests.cpu < 'many'").is_err());
}

#[test]
fn an_image_is_taken_apart_as_by_kyverno() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let parts = |image: &str| {
        evaluate(&format!("cel.bind(i, image('{image}'), [i.registry(), i.repository(), i.tag(), i.identifier(), i.containsDigest()])")).unwrap()
    };
    assert_eq!(
        parts("node"),
        json!(["index.docker.io", "library/node", "latest", "latest", false])
    );
    assert_eq!(
        parts("docker.io/acme/a:1"),
        json!(["index.docker.io", "acme/a", "1", "1", false])
    );
    assert_eq!(
        parts(&format!("host:5000/a:1@{digest}")),
        json!(["host:5000", "a", "", digest, true])
    );
    assert_results(&[(
        "['', 'a b', 'Node', 'a@b', 'a:'].exists(text, isImage(text))",
        json!(false),
    )]);
}

#[test]
fn patterns_with_groups_extract_and_replace() {
    assert_results(&[
        (
            r"regex.replace(container.image, '^docker\\.io/(.*)', r'mirror/\1')",
            json!("mirror/library/node:22"),
        ),
        (
            r"regex.replace('banana', 'a', r'\\\0', 2)",
            json!(r"b\an\ana"),
        ),
        ("regex.extract('a=1 b=2', '=(.)').value()", json!("1")),
        ("regex.extract('a', 'b').hasValue()", json!(false)),
        ("regex.extractAll('a=1 b=2', '.=.')", json!(["a=1", "b=2"])),
        (
            "[math.greatest(1, 3, 2), math.ceil(1.2), [4, 5].last().value()]",
            json!([3, 2.0, 5]),
        ),
        (
            "string(base64.decode(base64.encode(b'text')))",
            json!("text"),
        ),
    ]);
}

#[test]
fn loops_with_two_variables_nest_and_visit_a_map_in_order() {
    assert_results(&[
        (
            "object.metadata.labels.transformList(k, v, k + v)",
            json!(["a1", "b2", "runner-podr"]),
        ),
        (
            "[5, 6].transformList(i, x, [7].transformList(j, y, i + x + j + y))",
            json!([[12], [14]]),
        ),
        (
            "['a', 'b'].transformMapEntry(i, x, i > 0, {x: i})",
            json!({"b": 1}),
        ),
    ]);
}

#[test]
fn a_failure_says_how_to_test_for_it_and_quotes_no_value() {
    for (source, expected) in [
        ("quantity(env.TOKEN)", "test with isQuantity()"),
        ("semver(env.TOKEN)", "test with isSemver()"),
        (
            "cidr('10.0.0.0/8').containsIP(env.TOKEN)",
            "test with isIP()",
        ),
        ("url(env.TOKEN)", "test with isURL()"),
        ("requests.cpu.asInteger()", "test with isInteger()"),
        (
            "requests.cpu.isLessThan(env.TOKEN)",
            "does not apply to (quantity, string)",
        ),
        (
            "[1, 2].transformMapEntry(i, x, {env.TOKEN: x})",
            "repeats a key",
        ),
        (r"regex.replace(env.TOKEN, 'h', r'\1')", "a group's number"),
    ] {
        let error = evaluate(source).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains(SECRET),
            "{error}"
        );
    }
}

#[test]
fn what_can_outgrow_its_operands_is_paid_for_first() {
    for source in [
        "sets.intersects(lists.range(5000), lists.range(5000).map(n, -1 - n))",
        "lists.range(2000).all(i, x, lists.range(2000).all(j, y, true))",
        r"cel.bind(s, lists.range(3000).map(n, r'\0').join(), regex.replace(s, '.+', s))",
    ] {
        assert!(
            evaluate(source).unwrap_err().contains("costs more"),
            "{source}"
        );
    }
}

#[test]
fn a_library_that_sends_requests_is_refused_by_name() {
    for (source, library) in [
        (
            "resource.Get('v1', 'configmaps', 'a', 'b').data.size()",
            "`resource`",
        ),
        (
            "authorizer.group('').resource('pods').check('get').allowed()",
            "`authorizer`",
        ),
        ("image.GetMetadata('node')", "`image`"),
    ] {
        let error = Template::compile(&whole(source)).unwrap_err();
        assert!(error.message.contains(library), "{error}");
    }
}
