use serde_json::json;

use super::*;

/// Each case is a field of the spec: its patch, what the pod had, and the result.
#[track_caller]
fn check(field: &str, cases: &[(&str, &str, &str)]) {
    for (patch, before, after) in cases {
        let seen = merge(
            &format!("{{{field}: {patch}}}"),
            &format!("{{{field}: {before}}}"),
        );
        assert_eq!(
            seen.spec()[field],
            parse(&format!("[{after}]"))[0],
            "{patch} into {before}"
        );
    }
}

/// The same for a field of the job's container.
#[track_caller]
fn check_job(field: &str, cases: &[(&str, &str, &str)]) {
    for (patch, before, after) in cases {
        let spec = format!(
            "{{volumes: [{{name: v}}], containers: [{{name: job, image: i, {field}: {before}}}]}}"
        );
        let seen = merge(
            &format!("{{containers: [{{name: $job, {field}: {patch}}}]}}"),
            &spec,
        );
        assert_eq!(
            seen.job()[field],
            parse(&format!("[{after}]"))[0],
            "{patch} into {before}"
        );
    }
}

#[test]
fn maps_merge_deeply_null_deletes_and_the_anchor_only_adds() {
    check(
        "nodeSelector",
        &[
            ("{a: x, b: null}", "{b: old, c: old}", "{a: x, c: old}"),
            ("{+(a): new, +(b): new}", "{a: old}", "{a: old, b: new}"),
            ("{$patch: replace, a: x}", "{b: old}", "{a: x}"),
            ("{$patch: delete}", "{b: old}", "null"),
            ("{a: null}", "null", "null"),
        ],
    );
}

#[test]
fn the_default_service_account_counts_as_absent() {
    check("serviceAccountName", &[("x", "default", "x")]);
    let account = |arrived| {
        merge(
            "{+(serviceAccountName): ours}",
            &format!("{{serviceAccountName: {arrived}}}"),
        )
        .spec()["serviceAccountName"]
            .clone()
    };
    assert_eq!([account("default"), account("theirs")], ["ours", "theirs"]);
}

#[test]
fn keyed_lists_merge_by_their_key_and_new_entries_go_last() {
    check_job(
        "env",
        &[
            (
                "[{name: C, value: c}, {name: A, value: new}]",
                "[{name: A, value: a}, {name: B}]",
                "[{name: A, value: new}, {name: B}, {name: C, value: c}]",
            ),
            (
                "[{name: A, value: new}]",
                "[{name: A, value: a}, {name: A, value: b}]",
                "[{name: A, value: new}, {name: A, value: new}]",
            ),
            (
                "[{name: A, $patch: delete}]",
                "[{name: A}, {name: B}]",
                "[{name: B}]",
            ),
            (
                "[{$patch: replace}, {name: C}]",
                "[{name: A}]",
                "[{name: C}]",
            ),
        ],
    );
    check_job(
        "volumeMounts",
        &[(
            "[{mountPath: /a, readOnly: true}]",
            "[{name: v, mountPath: /a}]",
            "[{name: v, mountPath: /a, readOnly: true}]",
        )],
    );
    check_job(
        "ports",
        &[
            (
                "[{containerPort: 53, protocol: UDP}]",
                "[{containerPort: 53}]",
                "[{containerPort: 53}, {containerPort: 53, protocol: UDP}]",
            ),
            (
                "[{containerPort: 53, name: dns}]",
                "[{containerPort: 53, protocol: TCP}]",
                "[{containerPort: 53, protocol: TCP, name: dns}]",
            ),
        ],
    );
}

#[test]
fn a_long_keyed_list_merges_as_a_short_one_does() {
    let entries = |range: std::ops::Range<u32>, value| {
        range
            .map(|n| json!({"name": format!("V{n}"), "value": value}))
            .collect::<Vec<_>>()
    };
    let expected = [entries(0..10, "old"), entries(10..30, "new")].concat();
    check_job(
        "env",
        &[(
            &json!(entries(10..30, "new")).to_string(),
            &json!(entries(0..20, "old")).to_string(),
            &json!(expected).to_string(),
        )],
    );
}

#[test]
fn picking_another_alternative_replaces_the_old_one() {
    check(
        "volumes",
        &[
            (
                "[{name: v, hostPath: {path: /x}}]",
                "[{name: v, emptyDir: {}}]",
                "[{name: v, hostPath: {path: /x}}]",
            ),
            (
                "[{name: v, emptyDir: {medium: Memory}}]",
                "[{name: v, emptyDir: {sizeLimit: 1Gi}}]",
                "[{name: v, emptyDir: {medium: Memory, sizeLimit: 1Gi}}]",
            ),
            (
                "[{name: v, +(emptyDir): {}}]",
                "[{name: v, hostPath: {path: /x}}]",
                "[{name: v, hostPath: {path: /x}}]",
            ),
        ],
    );
    check_job(
        "env",
        &[
            (
                "[{name: A, valueFrom: {fieldRef: {fieldPath: f}}}]",
                "[{name: A, value: a}]",
                "[{name: A, valueFrom: {fieldRef: {fieldPath: f}}}]",
            ),
            (
                "[{name: A, value: a}]",
                "[{name: A, valueFrom: {fieldRef: {fieldPath: f}}}]",
                "[{name: A, value: a}]",
            ),
            (
                "[{name: A, valueFrom: {secretKeyRef: {key: k}}}]",
                "[{name: A, valueFrom: {fieldRef: {fieldPath: f}}}]",
                "[{name: A, valueFrom: {secretKeyRef: {key: k}}}]",
            ),
        ],
    );
    check_job(
        "readinessProbe",
        &[(
            "{tcpSocket: {port: 80}}",
            "{exec: {command: [a]}, periodSeconds: 1}",
            "{tcpSocket: {port: 80}, periodSeconds: 1}",
        )],
    );
    check(
        "securityContext",
        &[(
            "{seccompProfile: {type: RuntimeDefault}}",
            "{seccompProfile: {type: Localhost, localhostProfile: p}}",
            "{seccompProfile: {type: RuntimeDefault}}",
        )],
    );
}

#[test]
fn other_lists_of_objects_gain_what_they_lack_and_lists_of_scalars_are_replaced() {
    check_job(
        "envFrom",
        &[(
            "[{secretRef: {name: a}}, {secretRef: {name: b}}]",
            "[{secretRef: {name: a, optional: false}}]",
            "[{secretRef: {name: a, optional: false}}, {secretRef: {name: b}}]",
        )],
    );
    check_job("args", &[("[a, a, 1]", "[b]", "[a, a, '1']")]);
    check(
        "tolerations",
        &[
            (
                "[{key: a, value: x}]",
                "[{key: a, operator: Equal, value: x}]",
                "[{key: a, operator: Equal, value: x}]",
            ),
            (
                "[{key: a, value: z}]",
                "[{key: a, value: x}]",
                "[{key: a, value: x}, {key: a, value: z}]",
            ),
            (
                "[{key: a, $patch: delete}]",
                "[{key: a, value: x}, {key: b}]",
                "[{key: b}]",
            ),
            (
                "[{key: node.kubernetes.io/not-ready, operator: Exists}]",
                "[{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}, {key: b}]",
                "[{key: node.kubernetes.io/not-ready, operator: Exists}, {key: b}]",
            ),
        ],
    );
}

#[test]
fn required_node_affinity_is_anded() {
    let affinity = |terms: &[&[&str]]| {
        let term = |keys: &&[&str]| json!({"matchExpressions": keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect::<Vec<_>>()});
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms.iter().map(term).collect::<Vec<_>>()}}}).to_string()
    };
    check(
        "affinity",
        &[
            (
                &affinity(&[&["c"], &["d"]]),
                &affinity(&[&["a"], &["b"]]),
                &affinity(&[&["a", "c"], &["a", "d"], &["b", "c"], &["b", "d"]]),
            ),
            (
                &affinity(&[&["a"], &["d"]]),
                &affinity(&[&["a", "b"]]),
                &affinity(&[&["a", "b"]]),
            ),
            (&affinity(&[&["a"]]), "null", &affinity(&[&["a"]])),
        ],
    );
}

#[test]
fn scalars_take_the_type_that_the_schema_wants() {
    check_job(
        "env",
        &[(
            "[{name: A, value: 1.10}, {name: B, value: yes}, {name: C, value: 0644}, {name: D, value: 1e999}]",
            "[]",
            "[{name: A, value: '1.10'}, {name: B, value: 'yes'}, {name: C, value: '0644'}, {name: D, value: '1e999'}]",
        )],
    );
    check_job(
        "resources",
        &[
            ("{limits: {cpu: 0.5}}", "{}", "{limits: {cpu: '0.5'}}"),
            (
                "{limits: {cpu: 0.5}}",
                "{limits: {cpu: 500m}}",
                "{limits: {cpu: 500m}}",
            ),
        ],
    );
    check(
        "volumes",
        &[(
            "[{name: a, secret: {defaultMode: 0644, optional: 'true'}}, {name: b, secret: {defaultMode: '0440'}}]",
            "[]",
            "[{name: a, secret: {defaultMode: 420, optional: true}}, {name: b, secret: {defaultMode: 288}}]",
        )],
    );
}

#[test]
fn selectors_never_create_and_the_exact_name_goes_on_top() {
    let seen = merge(
        "{initContainers: [{name: $*, workingDir: /init}], containers: [{name: $redis, workingDir: /redis}, {name: $services, workingDir: /service}, {name: $mysql, tty: true}, {name: sidecar, image: s}, {name: $*, stdin: true}]}",
        "{containers: [{name: job, image: i}, {name: redis, image: i}, {name: pg, image: i}]}",
    );
    let expected = "{containers: [{name: job, image: i, stdin: true}, {name: redis, image: i, workingDir: /redis, stdin: true}, {name: pg, image: i, workingDir: /service, stdin: true}, {name: sidecar, image: s, stdin: true}]}";
    assert_eq!(*seen.spec(), parse(expected));
}

#[test]
fn a_sidecar_is_no_service_on_a_second_call() {
    let rules = "[{name: a, mutate: {patchStrategicMerge: {spec: {containers: [{name: sidecar, image: s}]}}}}, {name: b, mutate: {patchStrategicMerge: {spec: {containers: [{name: $services, tty: true}]}}}}]";
    let once = run(rules, &built_in("workflow-0.8"), Given::default())
        .result
        .unwrap();
    assert_eq!(
        once["spec"]["containers"][3],
        json!({"name": "sidecar", "image": "s"})
    );
    assert_eq!(run(rules, &once, Given::default()).result.unwrap(), once);
}

#[test]
fn a_result_is_data() {
    let name = r#"a", "x": "${{ env.Y }}"#;
    let mut given = with_runner();
    given.job.name = name.to_owned();
    given.env.insert("Y".into(), "$job".into());
    let rules = r#"[{name: r, mutate: {
        patchStrategicMerge: {metadata: {annotations: {whole: "${{ job.name }}", part: "<${{ job.name }}>"}}},
        patchesJson6902: [{op: add, path: "/metadata/annotations/${{ job.repository }}", value: "${{ job.name }}"}]}}]"#;
    let pod = run(rules, &built_in("workflow-0.8"), given).result.unwrap();
    assert_eq!(
        pod["metadata"]["annotations"],
        json!({"whole": name, "part": format!("<{name}>"), "acme/trainer": name, "podtailor.dev/rules": "r"})
    );

    let selector = merge(
        r#"{containers: "${{ [{'name': '$job', 'image': 'x'}] }}"}"#,
        "{}",
    );
    assert!(
        selector
            .denial()
            .contains(r#""$job" is not a valid container name"#),
        "{selector:?}"
    );
    let directive = merge(r#"{nodeSelector: "${{ {'$patch': 'replace'} }}"}"#, "{}");
    assert!(
        directive.denial().contains("not a valid key"),
        "{directive:?}"
    );
}

#[test]
fn a_lone_expression_keeps_its_type_and_is_coerced_and_merged_like_any_value() {
    check(
        "activeDeadlineSeconds",
        &[("'${{ job.runId * 2 }}'", "1", "14")],
    );
    check(
        "nodeSelector",
        &[
            (
                "\"${{ {'run': job.runId} }}\"",
                "{a: b}",
                "{a: b, run: '7'}",
            ),
            ("{a: '${{ null }}'}", "{a: b, c: d}", "{c: d}"),
        ],
    );
    check_job(
        "workingDir",
        &[(
            "'/${{ container.name }}${{ container.workingDir }}'",
            "/w",
            "/job/w",
        )],
    );
}

#[test]
fn operations_run_after_the_merge_from_a_list_or_a_string() {
    for operations in [
        "[{op: add, path: /spec/nodeSelector/b, value: 1.10}, {op: move, from: /spec/nodeSelector/a, path: /spec/nodeSelector/x.io~1c}]",
        r#""- {op: add, path: /spec/nodeSelector/b, value: 1.10}\n- {op: move, from: /spec/nodeSelector/a, path: /spec/nodeSelector/x.io~1c}""#,
    ] {
        let rules = format!(
            "[{{name: r, mutate: {{patchesJson6902: {operations}, patchStrategicMerge: {{spec: {{nodeSelector: {{a: x}}}}}}}}}}]"
        );
        assert_eq!(
            run(&rules, &pod_with("{}"), Given::default()).spec()["nodeSelector"],
            json!({"b": "1.10", "x.io/c": "x"})
        );
    }
}

#[test]
fn unknown_fields_pass_only_where_the_rule_allows_them() {
    let seen = run(
        "[{name: r, allowUnknownFields: true, mutate: {patchStrategicMerge: {spec: {future: {a: 1}}}}}]",
        &pod_with("{future: {b: 2}}"),
        Given::default(),
    );
    assert_eq!(seen.spec()["future"], json!({"a": 1, "b": 2}));
}
