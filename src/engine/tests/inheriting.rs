use serde_json::json;

use super::*;

fn inherit(keys: &str, runner: Value, pod: &Value) -> Seen {
    run(
        &format!("[{{name: r, inherit: {keys}}}]"),
        pod,
        Given {
            objects: vec![runner],
            ..Given::default()
        },
    )
}

#[test]
fn it_fills_in_what_is_absent_and_overwrites_only_the_api_servers_defaults() {
    let runner = parse(
        "spec:
          nodeSelector: {a: runner, b: runner}
          dnsPolicy: Default
          schedulerName: runner
          imagePullSecrets: [{name: runner}]
          tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 9}, {key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 9}]
          containers: [{name: runner, imagePullPolicy: Never, resources: {requests: {cpu: '1', memory: 1Gi}}, env: [{name: A, valueFrom: {}}, {name: B, value: runner}]}]",
    );
    let pod = pod_with(
        "{nodeSelector: {a: own}, dnsPolicy: ClusterFirst, schedulerName: own, imagePullSecrets: [{name: own}],
          tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 300}, {key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 300}],
          containers: [{name: job, image: 'i:1', imagePullPolicy: IfNotPresent, resources: {requests: {cpu: '2'}}, env: [{name: A, value: own}]}]}",
    );
    let expected = parse(
        "{nodeSelector: {a: own, b: runner}, dnsPolicy: Default, schedulerName: own, imagePullSecrets: [{name: own}, {name: runner}],
          tolerations: [{key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 9}, {key: a, operator: Exists, effect: NoExecute, tolerationSeconds: 300}],
          containers: [{name: job, image: 'i:1', imagePullPolicy: Never, resources: {requests: {cpu: '2', memory: 1Gi}}, env: [{name: A, value: own}, {name: B, value: runner}]}]}",
    );
    let keys = "{spec: [nodeSelector, dnsPolicy, schedulerName, imagePullSecrets, tolerations, affinity], container: [resources, imagePullPolicy], env: '*', volumeMounts: '*'}";
    assert_eq!(*inherit(keys, runner, &pod).spec(), expected);
}

#[test]
fn no_glob_copies_credentials_the_work_volume_or_identifying_keys() {
    let mut runner = built_in("runner");
    let name = runner["metadata"]["name"].clone();
    runner["metadata"]["labels"]["podtailor.dev/x"] = json!("x");
    runner["spec"]["volumes"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "jit", "secret": {"secretName": name}}));
    let container = &mut runner["spec"]["containers"][0];
    container["envFrom"] = json!([{"secretRef": {"name": name}}]);
    container["env"] = json!([container["env"][3], container["env"][4], {"name": "ALIAS", "valueFrom": {"secretKeyRef": {"name": name}}}]);
    container["volumeMounts"].as_array_mut().unwrap().extend([
        json!({"name": "jit", "mountPath": "/jit"}),
        json!({"name": "work", "mountPath": "/again"}),
    ]);

    for lists in [
        "env: '*', volumeMounts: '*', container: envFrom",
        "container: [env, envFrom, volumeMounts]",
    ] {
        let pod = inherit(
            &format!("{{labels: '*', annotations: '*', {lists}}}"),
            runner.clone(),
            &pod_with("{}"),
        )
        .result
        .unwrap();
        assert_eq!(
            pod["metadata"]["labels"],
            json!({"runner-pod": "r", "team": "ml"})
        );
        assert_eq!(
            pod["metadata"]["annotations"],
            json!({"karpenter.sh/do-not-disrupt": "true", "podtailor.dev/rules": "r"})
        );
        assert_eq!(
            pod["spec"],
            parse(
                "{containers: [{name: job, image: i, env: [{name: https_proxy, value: 'http://proxy.example.com:3128'}]}]}"
            )
        );
    }
}

#[test]
fn a_mount_brings_its_volume_under_a_name_that_is_free() {
    let runner = parse(
        "spec: {volumes: [{name: v, configMap: {name: ca}}], containers: [{name: runner, volumeMounts: [{name: v, mountPath: /etc/ssl/a}, {name: v, mountPath: /etc/ssl/b}, {name: v, mountPath: /other}]}]}",
    );
    let seen = inherit(
        "{volumeMounts: /etc/ssl/*}",
        runner,
        &pod_with("{volumes: [{name: v, emptyDir: {}}]}"),
    );
    assert_eq!(
        seen.spec()["volumes"],
        parse("[{name: v, emptyDir: {}}, {name: runner-v, configMap: {name: ca}}]")
    );
    assert_eq!(
        seen.job()["volumeMounts"],
        parse("[{name: runner-v, mountPath: /etc/ssl/a}, {name: runner-v, mountPath: /etc/ssl/b}]")
    );
}

#[test]
fn the_runner_owns_a_pod_unless_a_job_does() {
    let owners = |pod| {
        run(
            "[{name: r, match: {pods: step}, ownedByRunner: true}]",
            &built_in(pod),
            with_runner(),
        )
        .result
        .unwrap()["metadata"]["ownerReferences"]
            .take()
    };
    let runner = built_in("runner")["metadata"].take();
    assert_eq!(
        owners("step-0.8"),
        json!([{"apiVersion": "v1", "kind": "Pod", "name": runner["name"], "uid": runner["uid"]}])
    );
    assert_eq!(
        owners("step-0.7"),
        built_in("step-0.7")["metadata"]["ownerReferences"]
    );
}

fn runner_with_secrets() -> Value {
    parse(
        "spec:
          serviceAccountName: runner
          initContainers: [{name: setup, image: i, envFrom: [{secretRef: {name: hidden-init}}], env: [{name: INIT, valueFrom: {secretKeyRef: {name: hidden, key: k}}}]}]
          volumes:
          - {name: a, secret: {secretName: hidden}}
          - {name: b, projected: {sources: [{configMap: {name: ca}}, {secret: {name: hidden}}]}}
          - {name: c, csi: {driver: hidden}}
          - {name: d, azureFile: {secretName: hidden, shareName: s}}
          - {name: e, cephfs: {monitors: [m], secretRef: {name: hidden}}}
          - {name: f, projected: {sources: [{configMap: {name: ca}}]}}
          containers:
          - name: runner
            env: [{name: KEY, valueFrom: {secretKeyRef: {name: hidden, key: k}}}, {name: PLAIN, value: v}]
            envFrom: [{secretRef: {name: hidden-all}}, {configMapRef: {name: site}}]
            volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}, {name: c, mountPath: /c}, {name: d, mountPath: /d}, {name: e, mountPath: /e}, {name: f, mountPath: /f}]",
    )
}

#[test]
fn a_wildcard_or_a_whole_list_copies_nothing_that_reads_a_secret_and_says_so() {
    for keys in [
        "env: '*', volumeMounts: '*', container: envFrom",
        "env: ['KE?', PLAIN], volumeMounts: '/?', container: envFrom",
        "container: [env, envFrom, volumeMounts]",
    ] {
        let keys = format!("{{spec: initContainers, {keys}}}");
        let seen = inherit(&keys, runner_with_secrets(), &pod_with("{}"));
        assert!(
            !seen.spec().to_string().contains("hidden"),
            "{}",
            seen.spec()
        );
        assert_eq!(
            *seen.job(),
            parse(
                "{name: job, image: i, env: [{name: PLAIN, value: v}], envFrom: [{configMapRef: {name: site}}], volumeMounts: [{name: f, mountPath: /f}]}"
            )
        );
        for name in [
            "KEY",
            "INIT",
            "hidden-all",
            "hidden-init",
            "/a",
            "/b",
            "/c",
            "/d",
            "/e",
        ] {
            assert!(
                seen.warns(&format!(" {name} ")),
                "{name}: {:?}",
                seen.warnings
            );
        }
    }
}

#[test]
fn an_exact_name_copies_what_reads_a_secret_even_beside_a_wildcard() {
    let keys = "{env: ['*', KEY], volumeMounts: ['/*', /a]}";
    let seen = inherit(keys, runner_with_secrets(), &pod_with("{}"));
    assert_eq!(
        seen.job()["env"][0]["valueFrom"]["secretKeyRef"]["name"],
        "hidden"
    );
    assert_eq!(
        seen.job()["volumeMounts"],
        parse("[{name: a, mountPath: /a}, {name: f, mountPath: /f}]")
    );
    assert!(!seen.warns("KEY") && !seen.warns(" /a "));
}

#[test]
fn a_rule_that_inherits_the_account_is_refused_and_loads_without_that_field() {
    let runner = parse("spec: {serviceAccountName: runner, serviceAccount: runner, hostname: h}");
    for field in ["serviceAccountName", "serviceAccount"] {
        let keys = format!("{{spec: [{field}, hostname]}}");
        let loaded = rules::load_text(&format!("rules: [{{name: r, inherit: {keys}}}]"));
        assert_eq!(loaded.refusals().count(), 1);
        assert_eq!(
            *inherit(&keys, runner.clone(), &pod_with("{}")).spec(),
            parse("{hostname: h, containers: [{name: job, image: i}]}")
        );
    }
}
