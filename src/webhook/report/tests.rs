//! Secrets are planted in pods, runners and rules, and sought in all that an admission leaves behind.

use std::{fs, sync::Arc};

use fastrand::Rng;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::{
    engine::{self, Admission},
    features::history::observer::Database,
    model::{
        facts::{Fact, Job},
        history::{Note, Record},
    },
    patch::schema::{POD, Shape},
    rules::{RuleSet, load_text},
    text::json::Json,
};

/// It is a valid name, label and image, so that rules can copy it anywhere.
const SECRET: &str = "s3cr3t";
const CASES: u64 = 300;
const READS: [&str; 9] = [
    "env.TOKEN",
    "env.BROKEN",
    "env.URL.replace('https://', '').split('/')[0]",
    "env[?'TOKEN'].orValue('')",
    "object.spec.containers[0].args[0]",
    "object.spec.containers.map(c, c.?command.orValue(['a'])[0])[0]",
    "object.metadata.annotations['vault.io/token']",
    "runner.spec.containers[0].env[0].value",
    "runner.metadata.annotations.map(key, runner.metadata.annotations[key])[0]",
];

/// A container's fields that take free text.
fn free_text() -> Value {
    let probe = json!({"httpGet": {"port": 1, "path": "/?s3cr3t", "httpHeaders": [{"name": "Key", "value": SECRET}]}});
    json!({
        "command": [SECRET],
        "args": [SECRET],
        "env": [
            {"name": "TOKEN", "value": SECRET},
            {"name": "BROKEN", "value": "s3cr3t/ \n\"/"},
            {"name": "URL", "value": "https://s3cr3t/db"},
        ],
        "livenessProbe": probe,
        "lifecycle": {"preStop": {"exec": {"command": [SECRET]}}},
    })
}

fn volumes() -> Value {
    json!([
        {"name": "a", "csi": {"driver": "a", "volumeAttributes": {"password": SECRET}}},
        {"name": "b", "flexVolume": {"driver": "a", "options": {"password": SECRET}}},
        {"name": "c", "gitRepo": {"repository": "https://s3cr3t@git"}},
    ])
}

fn plant(pod: &mut Value) {
    json_patch::merge(&mut pod["spec"]["containers"][0], &free_text());
    pod["metadata"]["annotations"] = json!({"vault.io/token": SECRET});
    (pod["spec"].make(&["volumes"]).make_list()).extend_from_slice(volumes().items());
}

/// Gives each object of the pod a field that Kubernetes does not have yet.
fn plant_unknown(value: &mut Value, shape: &Shape) {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| plant_unknown(item, shape.item())),
        Value::Object(map) if matches!(shape, Shape::Struct(_)) => {
            for (key, inner) in map.iter_mut() {
                plant_unknown(inner, shape.field(key).unwrap_or(&Shape::Any));
            }
            map.insert("future".into(), json!([{"name": SECRET}]));
        }
        _ => {}
    }
}

/// A part of a pod that leads to one field of any kind, which holds `text`.
fn any_field(shape: &Shape, text: &str, rng: &mut Rng) -> Value {
    match shape {
        Shape::Struct(of) => match rng.choice(&of.fields) {
            Some((key, inner)) => json!({key: any_field(inner, text, rng)}),
            None => json!({}),
        },
        Shape::List(item) => {
            let mut entry = any_field(item, text, rng);
            for (key, value) in [("name", "job"), ("mountPath", "/a")] {
                if item.field(key).is_some() && entry.is_object() && entry[key].is_null() {
                    entry[key] = value.into();
                }
            }
            json!([entry])
        }
        Shape::Map(_) => json!({"a": text}),
        _ => text.into(),
    }
}

fn any_rule(number: usize, rng: &mut Rng) -> Value {
    let read = rng.choice(READS).unwrap();
    let text = format!("${{{{ {read} }}}}");
    let merge = |patch| json!({"mutate": {"patchStrategicMerge": patch}});
    let in_job = |mut fields: Value| {
        fields["name"] = "$job".into();
        merge(json!({"spec": {"containers": [fields]}}))
    };
    let patch = |operation| json!({"mutate": {"patchesJson6902": [operation]}});
    let mut rule = match rng.u8(..18) {
        0 => in_job(free_text()),
        1 => merge(
            json!({"metadata": {"annotations": {"a": SECRET}}, "spec": {"volumes": volumes()}}),
        ),
        2 => json!({"deny": format!("no {text}")}),
        3 => json!({"validations": [{"expression": "false", "message": format!("no {text}")}]}),
        4 => json!({"validations": [{"expression": format!("{read} == 's3cr3t-other'")}]}),
        5 => json!({"inherit": {"env": "*", "annotations": "*"}}),
        6 => json!({"match": {"env": {"TOKEN": "*", "URL": "https://*"}}, "hostPorts": "drop"}),
        7 => patch(json!({"op": "add", "path": format!("/metadata/labels/{text}"), "value": "a"})),
        8 => patch(
            json!({"op": "copy", "from": "/spec/containers/0/args/0", "path": "/spec/hostname"}),
        ),
        9 => in_job(json!({"volumeMounts": [{"name": text, "mountPath": "/a"}]})),
        10 => in_job(
            json!({"env": [{"name": "A", "value": "${{ 's3cr3t' + env.TOKEN.substring(99) }}"}]}),
        ),
        11 => merge(json!({"spec": {"nodeSelector": format!("${{{{ {{ {read}: 'a' }} }}}}")}})),
        12 => in_job(any_field(
            POD.at(&["spec", "containers"]).item(),
            &text,
            rng,
        )),
        13 => merge(json!({"spec": {"containers": [{"name": text, "image": text}]}})),
        _ => merge(json!({"spec": any_field(POD.at(&["spec"]), &text, rng)})),
    };
    rule["name"] = format!("r{number}").into();
    rule["onError"] = rng.choice(["skip", "deny"]).unwrap().into();
    rule["mode"] = rng.choice(["enforce", "enforce", "audit"]).unwrap().into();
    rule
}

fn any_policy(rng: &mut Rng) -> Value {
    let patch = json!({"metadata": {"labels": {"copy": "{{ request.object.spec.containers[0].env[0].value }}"}}});
    let rule = json!({"name": "a", "match": {"resources": {"kinds": ["Pod"]}}, "mutate": {"patchStrategicMerge": patch}});
    let kyverno = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [rule]}});
    let expression = "Object{spec: Object.spec{hostname: object.spec.containers[0].args[0]}}";
    let pods = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let spec = json!({
        "matchConstraints": {"resourceRules": [pods]},
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}}],
    });
    let cel = json!({"apiVersion": "policies.kyverno.io/v1alpha1", "kind": "MutatingPolicy", "metadata": {"name": "p"}, "spec": spec});
    rng.choice([kyverno, cel]).unwrap()
}

#[test]
fn no_planted_secret_reaches_a_note_an_event_the_log_or_the_database() {
    let mut review: Value = serde_json::from_str(include_str!(
        "../../../tests/recordings/hooks-0.7.0-workflow.json"
    ))
    .unwrap();
    let objects: Value = serde_json::from_str(include_str!(
        "../../../tests/recordings/runner-objects.json"
    ))
    .unwrap();
    let mut runner = objects["items"][0].clone();
    for pod in [&mut review["request"]["object"], &mut runner] {
        plant(pod);
        plant_unknown(pod, &POD);
    }
    let request = Request::parse(review.to_string().as_bytes()).ok().unwrap();
    let facts = Facts {
        job: Fact::Known(Job::of(&objects["items"][1]).unwrap().into()),
        ..Facts::of_runner_pod(&runner)
    };

    let dir = TempDir::new().unwrap();
    let log = Arc::new(fs::File::create(dir.path().join("log")).unwrap());
    let _logging =
        tracing::subscriber::set_default(tracing_subscriber::fmt().with_writer(log).finish());
    let mut database = Database::open_to_write(&dir.path().join("history.db")).unwrap();
    let batch = database.batch().unwrap();
    let ((events, mut queue), registry) = (Events::unsent(), &mut Registry::default());
    let reporter = Reporter::new(RuleMetrics::default(), Some(events), None, registry);
    let (mut told_to_job, mut copied, mut event_count) = (0, 0, 0);
    for seed in 0..CASES {
        let rng = &mut Rng::with_seed(seed);
        let some: Vec<_> = (0..rng.usize(1..4))
            .map(|number| any_rule(number, rng))
            .collect();
        let mut text = json!({"rules": some}).to_string();
        if rng.u8(..8) == 0 {
            text = format!("{text}\n---\n{}", any_policy(rng));
        }
        let loaded = load_text(&text);
        if loaded.is_broken() {
            continue;
        }
        let rules = RuleSet::new(&loaded.groups, &[]);
        let admission = Admission {
            user_info: &request.user_info,
            ..Admission::new(&request.object, request.namespace(), &facts)
        };
        let outcome = engine::decide(&rules, admission).unwrap();
        let count = |pod: &Value| pod.to_string().matches(SECRET).count();
        match &outcome.verdict {
            Verdict::Denied(denial) => told_to_job += usize::from(denial.reason.contains(SECRET)),
            Verdict::Changed(pod) => copied += usize::from(count(pod) > count(&request.object)),
            Verdict::Unchanged => {}
        }
        let note = engine::history::note(&rules, admission, &outcome).unwrap();
        assert!(!note.contains(SECRET), "{text}\n{note}");
        reporter.decision(
            &request,
            &outcome,
            Some(&facts),
            Some(&note),
            Instant::now(),
        );
        while let Ok(event) = queue.try_recv() {
            assert!(
                !json!(event).to_string().contains(SECRET),
                "{text}\n{:?}",
                event.message
            );
            event_count += 1;
        }
        let note: Note = serde_json::from_str(&note).unwrap();
        let record = Record {
            id: seed.to_string(),
            reason: note.denial.unwrap_or_default(),
            ..Record::default()
        };
        (batch.save(&record, Some(&note.admission), Some(&note.inputs.unwrap()))).unwrap();
    }
    batch.commit().unwrap();
    assert!(
        told_to_job > 20 && copied > 40 && event_count > 50,
        "{told_to_job} {copied} {event_count}"
    );
    assert!(
        fs::read_to_string(dir.path().join("log"))
            .unwrap()
            .contains("no <withheld>")
    );
    for file in fs::read_dir(dir.path()).unwrap() {
        let path = file.unwrap().path();
        assert!(
            !String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(SECRET),
            "{path:?}"
        );
    }
}
