//! Copying settings from the runner pod. Its credentials were dropped when it became a fact.

mod secrets;

use serde_json::{Value, json};

use self::secrets::Guard;
use crate::{
    model::{budget, pod},
    patch::{
        merge::{self, fill_field},
        schema::POD,
        writes::Writes,
    },
    rules::Inherit,
    text::json::Json,
};

const WORK_PATH: &str = "/home/runner/_work";

/// Returns a warning for each thing that was left out because it reads a Secret.
pub fn copy(
    inherit: &Inherit,
    runner: &Value,
    arrived: &Value,
    pod: &mut Value,
    writes: &Writes,
) -> Result<Vec<String>, merge::Error> {
    let mut guard = Guard::new(inherit);
    for (section, globs) in [
        ("labels", &inherit.labels),
        ("annotations", &inherit.annotations),
    ] {
        for (key, value) in runner["metadata"][section]
            .entries()
            .filter(|(key, _)| budget::matches(globs, key) && !pod::is_identifying(key))
        {
            pod.make(&["metadata", section])
                .make_map()
                .entry(key)
                .or_insert_with(|| value.clone());
            writes.inside(&["metadata", section, key], || {
                writes.note_taken(value, &pod["metadata"][section][key]);
            });
        }
    }
    for field in &inherit.spec {
        budget::spend(budget::weight(&runner["spec"][field]))?;
        let value = guard.field(field, &runner["spec"][field]);
        fill_field(pod.make(&["spec"]), POD.at(&["spec"]), field, &value)?;
        writes.inside(&["spec", field], || {
            writes.note_taken(&value, &pod["spec"][field]);
        });
    }

    let source = pod::container(runner, pod::RUNNER_CONTAINER);
    let env = source["env"]
        .items()
        .iter()
        .filter(|variable| budget::matches(&inherit.env, variable["name"].text()));
    let env: Vec<_> = env
        .filter(|variable| guard.allows_variable(variable))
        .collect();
    let lists = json!({"env": env, "volumeMounts": mounts(inherit, runner, pod, &mut guard)});
    let Some(job) = pod::job_container_mut(pod) else {
        return Ok(Vec::new());
    };
    if inherit.container.iter().any(|field| field == "resources") {
        let before = &pod::container(arrived, pod::JOB_CONTAINER)["resources"];
        for (side, resource) in limit_range_defaults(arrived) {
            if !source["resources"][side][resource].is_null()
                && job["resources"][side][resource] == before[side][resource]
            {
                job.make(&["resources", side]).unset(resource);
            }
        }
    }
    let fields = inherit
        .container
        .iter()
        .map(|field| (field, &source[field]));
    for (field, value) in fields.chain(lists.entries()) {
        budget::spend(budget::weight(value))?;
        let value = &guard.field(field, value);
        fill_field(job, POD.at(&["spec", "containers"]).item(), field, value)?;
        let keys = ["spec", "containers", pod::JOB_CONTAINER, field];
        writes.inside(&keys, || writes.note_taken(value, &job[field]));
    }
    Ok(guard.warnings)
}

/// What the API server notes as "LimitRanger plugin set: cpu, memory request for container job; cpu limit for container job".
fn limit_range_defaults(pod: &Value) -> impl Iterator<Item = (&'static str, &str)> {
    let note = pod["metadata"]["annotations"]["kubernetes.io/limit-ranger"].text();
    let clauses = note
        .trim_start_matches("LimitRanger plugin set: ")
        .split("; ");
    clauses
        .filter_map(|clause| clause.strip_suffix(" for container job")?.rsplit_once(' '))
        .flat_map(|(resources, side)| {
            let side = if side == "limit" {
                "limits"
            } else {
                "requests"
            };
            resources.split(", ").map(move |resource| (side, resource))
        })
}

/// The mounts to give the job's container. Their volumes are added to `pod`.
fn mounts(inherit: &Inherit, runner: &Value, pod: &mut Value, guard: &mut Guard<'_>) -> Vec<Value> {
    let offered = pod::container(runner, pod::RUNNER_CONTAINER)["volumeMounts"].items();
    let is_work = |name: &Value| {
        name == pod::WORK_VOLUME
            || offered
                .iter()
                .any(|mount| mount["name"] == *name && mount["mountPath"] == WORK_PATH)
    };
    let mut mounts = Vec::new();
    for mount in offered.iter().filter(|mount| {
        budget::matches(&inherit.volume_mounts, mount["mountPath"].text())
            && !is_work(&mount["name"])
    }) {
        let job = pod::container(pod, pod::JOB_CONTAINER);
        if job.is_null()
            || job["volumeMounts"]
                .items()
                .iter()
                .any(|own| own["mountPath"] == mount["mountPath"])
        {
            continue;
        }
        if let Some(volume) = runner["spec"]["volumes"]
            .items()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            && guard.allows_mount(mount, volume)
        {
            let mut mount = mount.clone();
            *mount.make(&["name"]) =
                add_volume(volume.clone(), pod.make(&["spec", "volumes"]).make_list());
            mounts.push(mount);
        }
    }
    mounts
}

/// Adds `volume` under a name that no other volume has, and returns that name.
fn add_volume(mut volume: Value, volumes: &mut Vec<Value>) -> Value {
    while volumes
        .iter()
        .any(|own| own["name"] == volume["name"] && *own != volume)
    {
        *volume.make(&["name"]) = format!("runner-{}", volume["name"].text()).into();
    }
    let name = volume["name"].clone();
    if !volumes.contains(&volume) {
        volumes.push(volume);
    }
    name
}
