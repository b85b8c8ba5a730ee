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
