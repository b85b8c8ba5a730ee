//! `podtailor status`

use std::{collections::HashMap, sync::Arc};

use anyhow::anyhow;
use k8s_openapi::jiff::Timestamp;
use kube::Client;
use serde::Serialize;

use crate::{
    cluster::{
        client,
        store::{self, Key, Source, Trim},
    },
    jobs::{Assignment, HookPod, Pod, RunnerPod},
    model::{facts::Job, pod::Kind, reservation::State},
    terminal::text::{self, Cell, cell},
};

#[derive(clap::Args)]
#[group(id = "status")]
pub struct Options {
    /// A namespace of runners [default: all]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Print the rows as a list
    #[arg(short, long, value_name = "FORMAT", value_parser = ["json"])]
    output: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Row {
    namespace: String,
    runner: String,
    job: Option<Arc<Job>>,
    /// What the job does, or waits for.
    state: String,
    since: Timestamp,
    reserved: String,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let (client, namespace) = (client::connect().await?, options.namespace.as_deref());
    // Pods first: a runner that is missing from the later list has then really gone.
    let pods = list::<HookPod>(&client, namespace).await?;
    let (runners, assignments) = tokio::try_join!(
        list::<RunnerPod>(&client, namespace),
        list::<Assignment>(&client, namespace)
    )?;
    let mut by_runner = HashMap::<_, Vec<_>>::new();
    for pod in pods
        .values()
        .filter(|pod| pod.kind.is_some() && !pod.has_ended)
    {
        let home = pod.home.as_ref().and_then(|home| home.split_once('/'));
        let key = Key::new(
            home.map_or(&pod.runner.namespace, |(namespace, _)| namespace),
            &pod.runner.name,
        );
        by_runner.entry(key).or_default().push(&**pod);
    }
    let mut rows = Vec::new();
    for (key, runner) in runners.iter().filter(|(_, runner)| !runner.pod.has_ended) {
        let job = assignments.get(key).and_then(|it| it.work.clone());
        let (state, since) = state(
            runner,
            job.is_some(),
            &by_runner.remove(key).unwrap_or_default(),
        );
        let is_reserving = runner.state == State::Waiting || runner.state.is_reserved();
        let reserved = if is_reserving {
            format!("{} ({})", runner.reserved, runner.state.name())
        } else {
            String::new()
        };
        rows.push(Row {
            namespace: key.namespace.clone(),
            runner: key.name.clone(),
            job,
            state,
            since,
            reserved,
        });
    }
    let legacy = store::list::<RunnerPod>(&client, &Source::LEGACY_RUNNER_PODS, namespace).await?;
    by_runner.retain(|key, _| {
        namespace.is_none_or(|own| own == key.namespace) && legacy.iter().all(|(own, _)| own != key)
    });
    for (key, pods) in by_runner {
        rows.extend(pods.into_iter().map(|pod| Row {
            namespace: pod.key.namespace.clone(),
            runner: key.name.clone(),
            job: None,
            state: format!("the pod {} has lost its runner", pod.key.name),
            since: pod.created,
            reserved: String::new(),
        }));
    }
    rows.sort_by(|a, b| (&a.namespace, &a.runner).cmp(&(&b.namespace, &b.runner)));
    if options.output.is_some() {
        return text::print_json(&rows);
    } else if rows.is_empty() {
        text::note("there are no runners");
        return Ok(());
    }
    text::print(&text::table(
        &["NAMESPACE", "RUNNER", "JOB", "RESERVED", "FOR", "STATE"],
        rows.iter().map(cells),
    ))
}

async fn list<T: Trim>(
    client: &Client,
    namespace: Option<&str>,
) -> anyhow::Result<HashMap<Key, Arc<T>>> {
    match store::list(client, &T::SOURCE, namespace).await {
        Ok(objects) => Ok(objects.into_iter().collect()),
        Err(error) if T::SOURCE.is_optional && client::status_code(&error) == Some(404) => {
            Ok(HashMap::new())
        }
        Err(error) => Err(anyhow!(
            "cannot list {}: {}",
            T::SOURCE.plural,
            client::explain(&error)
        )),
    }
}

fn state(runner: &RunnerPod, has_job: bool, pods: &[&HookPod]) -> (String, Timestamp) {
    let own = &runner.pod;
    if runner.state == State::Waiting {
        return (
            "waits for capacity; its Events say why".to_owned(),
            own.created,
        );
    }
    let of_hooks = pods.iter().find_map(|pod| {
        let who = if pod.kind == Some(Kind::Step) {
            "a step's pod"
        } else {
            "its workflow pod"
        };
        hindrance(pod).map(|(state, since)| (format!("{who} {state}"), since))
    });
    hindrance(own).or(of_hooks).unwrap_or_else(|| {
        let started = pods.iter().filter_map(|pod| pod.status.started_at).min();
        let since = started.or(own.status.started_at).unwrap_or(own.created);
        (
            if has_job || !pods.is_empty() {
                "runs its job"
            } else {
                "waits for a job"
            }
            .to_owned(),
            since,
        )
    })
}

fn hindrance(pod: &Pod) -> Option<(String, Timestamp)> {
    let state = match &pod.status.failure {
        Some(failure) => format!("is {}: {}", failure.outcome, failure.reason),
        None if pod.node.is_none() => "waits for a node".to_owned(),
        None if !pod.status.has_started => {
            "waits for its volumes, images or init containers".to_owned()
        }
        None => return None,
    };
    Some((state, pod.status.scheduled_at.unwrap_or(pod.created)))
}

fn cells(row: &Row) -> Vec<Cell> {
    let job = row
        .job
        .as_ref()
        .map(|job| format!("{} {}", job.repository, job.name));
    vec![
        cell(&row.namespace),
        Cell::whole(&row.runner),
        cell(job.unwrap_or_default()),
        cell(&row.reserved),
        cell(text::duration(row.since, Timestamp::now())),
        Cell::whole(&row.state),
    ]
}
