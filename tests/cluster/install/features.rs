//! What each feature declares, held against the flags and the roles that the chart gives it.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::{NAMESPACE, RUNNER_NAMESPACE, Run, render_chart};

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn texts(list: &Value) -> Vec<&str> {
    items(list).iter().filter_map(Value::as_str).collect()
}

/// One line for each verb and object.
fn lines(account: &str, place: &str, resource: &str, verbs: &Value, names: &Value) -> Vec<String> {
    let names = Some(texts(names))
        .filter(|names| !names.is_empty())
        .unwrap_or(vec!["*"]);
    let line = |verb: &str, name: &str| format!("{account}: {verb} {resource} {name} in {place}");
    let verbs = texts(verbs).into_iter();
    verbs
        .flat_map(|verb| names.iter().map(move |name| line(verb, name)))
        .collect()
}

fn declared(account: &str, grants: &Value) -> Vec<String> {
    let of_grant = |grant: &Value| {
        let place = match grant["place"].as_str() {
            Some("cluster") => "cluster",
            Some("ownNamespace") => NAMESPACE,
            Some(_) => RUNNER_NAMESPACE,
            None => grant["place"]["namespace"].as_str().unwrap(),
        };
        lines(
            account,
            place,
            grant["resource"].as_str().unwrap(),
            &grant["verbs"],
            &grant["names"],
        )
    };
    items(grants).iter().flat_map(of_grant).collect()
}

pub fn granted(objects: &[Value]) -> BTreeSet<String> {
    let mut all = BTreeSet::new();
    for binding in objects.iter().filter(|it| it["roleRef"].is_object()) {
        let (namespace, wanted) = (&binding["metadata"]["namespace"], &binding["roleRef"]);
        let role = objects.iter().find(|it| {
            (
                &it["kind"],
                &it["metadata"]["name"],
                &it["metadata"]["namespace"],
            ) == (&wanted["kind"], &wanted["name"], namespace)
        });
        let account = binding["subjects"][0]["name"].as_str().unwrap();
        for rule in items(&role.unwrap()["rules"]) {
            for resource in texts(&rule["resources"]) {
                let resource = format!("{resource}.{}", texts(&rule["apiGroups"]).concat());
                let place = namespace.as_str().unwrap_or("cluster");
                all.extend(lines(
                    account,
                    place,
                    resource.trim_end_matches('.'),
                    &rule["verbs"],
                    &rule["resourceNames"],
                ));
            }
        }
    }
    all
}

#[tokio::test]
async fn the_chart_gives_each_feature_its_flag_and_exactly_its_grants() {
    let printed = Command::new(env!("CARGO_BIN_EXE_podtailor"))
        .arg("features")
        .run()
        .await;
    let features: Vec<Value> = serde_json::from_str(&printed).unwrap();
    // What the observer needs to read usage depends on where it reads it.
    let base = json!({"runnerNamespaces": [RUNNER_NAMESPACE], "history": {"usageSource": "none"}});
    let without = granted(&render_chart(&base).await.unwrap());
    for feature in features
        .iter()
        .filter(|it| it["switch"]["flag"].is_object())
    {
        let (name, mut values) = (feature["name"].as_str().unwrap(), base.clone());
        values[name]["enabled"] = true.into();
        let objects = render_chart(&values).await.unwrap();

        let replicas = objects
            .iter()
            .find(|it| it["kind"] == "Deployment" && it["metadata"]["name"] == "podtailor");
        let flags = texts(&replicas.unwrap()["spec"]["template"]["spec"]["containers"][0]["args"]);
        let flag = format!("--{}", feature["switch"]["flag"]["long"].as_str().unwrap());
        assert!(flags.contains(&&*flag), "{name}: {flags:?}");

        let mut expected = without.clone();
        for one in features
            .iter()
            .filter(|it| it["name"] == name || it["switch"]["with"] == name)
        {
            expected.extend(declared("podtailor", &one["grants"]));
            let companion = &one["companion"];
            expected.extend(declared(
                companion["name"].as_str().unwrap_or_default(),
                &companion["grants"],
            ));
        }
        if feature["needsLeader"] == true {
            let (verbs, lease) = (json!(["get", "update", "create"]), json!(["podtailor"]));
            expected.extend(lines(
                "podtailor",
                NAMESPACE,
                "leases.coordination.k8s.io",
                &verbs,
                &lease,
            ));
        }
        assert_eq!(granted(&objects), expected, "{name}");
    }
}
