//! GitHub's runner runs a job with the shipped script. `ACTIONS_RUNNER` is the prefix of conda-forge's `actions-runner`.

use std::{
    env, fs,
    net::SocketAddr,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use axum::{Router, body::Bytes, extract::State, http::Uri};
use serde_json::{Value, json};
use tokio::{net::TcpListener, process::Command};

use super::{WORKFLOW, start};
use crate::harness::{Caller, Cluster, Run, Runner, SERVER_NAME, unused_address};

/// What the runner uploaded.
#[derive(Debug, Default)]
struct Uploads {
    log: String,
    summary: String,
    completion: Value,
}

impl Uploads {
    fn annotations(&self) -> Vec<&Value> {
        let steps = self.completion["stepResults"]
            .as_array()
            .into_iter()
            .flatten();
        steps
            .filter_map(|step| step["annotations"].as_array())
            .flatten()
            .collect()
    }
}

#[tokio::test]
async fn the_script_reports_and_never_fails_a_job() {
    let (cluster, podtailor) = start().await;
    let (answering, hanging) = (
        podtailor.replica(0).reports_address,
        TcpListener::bind("127.0.0.1:0").await.unwrap(),
    );
    let runner = async |name| Runner::named(name).create(&cluster).await;

    // The job's own `node` and `bash` come first in the PATH of the last hook.
    let hijack = r#"mkdir bin; for name in node bash; do printf '#!/bin/sh\necho hijacked' >bin/$name; done; chmod +x bin/*; echo "$PWD/bin" >>"$GITHUB_PATH""#;
    let passed = run(&cluster, &runner("passes").await, answering, hijack, None).await;
    assert_eq!(passed.completion["conclusion"], "succeeded", "{passed:?}");
    assert!(
        passed.summary.contains("Start-up") && passed.annotations().is_empty(),
        "{passed:?}"
    );
    assert!(
        !passed.log.lines().any(|line| line.ends_with("Z hijacked")),
        "{passed:?}"
    );
    let stored = cluster.get("Pod", "arc-runners", "passes").await;
    assert!(
        stored["metadata"]["annotations"]["podtailor.dev/job"]
            .to_string()
            .contains("refs/pull/7/merge")
    );

    let refused = Runner::named("refused")
        .scale_set("closed")
        .create(&cluster)
        .await;
    refused
        .try_create(&refused.recording(WORKFLOW))
        .await
        .unwrap_err();
    let failed = run(&cluster, &refused, answering, "exit 1", None).await;
    assert!(
        json!(failed.annotations())
            .to_string()
            .contains("closed ## [add-mask] on <machine>"),
        "{failed:?}"
    );

    for (name, address) in [
        ("down", unused_address()),
        ("hangs", hanging.local_addr().unwrap()),
    ] {
        let alone = run(&cluster, &runner(name).await, address, "true", None).await;
        assert_eq!(alone.completion["conclusion"], "succeeded", "{alone:?}");
        assert!(
            alone.log.contains("podtailor has no report") && alone.annotations().is_empty(),
            "{alone:?}"
        );
    }

    let guarded = run(
        &cluster,
        &runner("guarded").await,
        answering,
        "true",
        Some("echo own hook; exit 7"),
    )
    .await;
    assert!(
        guarded.log.contains("own hook") && guarded.log.contains("exit code 7"),
        "{guarded:?}"
    );
    assert_eq!(guarded.completion["conclusion"], "failed");
}

/// Plays the kubelet and the runner's listener.
async fn run(
    cluster: &Cluster,
    runner: &Runner,
    podtailor: SocketAddr,
    step: &str,
    own_hook: Option<&str>,
) -> Uploads {
    let prefix =
        PathBuf::from(env::var_os("ACTIONS_RUNNER").expect("set ACTIONS_RUNNER, as .ci/run does"));
    let home = cluster.dir().join(&runner.name);
    install(&prefix, &home).await;
    let annotations = &runner.pod["metadata"]["annotations"];
    let script = annotations["podtailor.dev/report-script"].as_str().unwrap();
    let (uploads, github) = serve_github().await;
    let settings = json!({"agentId": 1, "agentName": runner.name, "poolId": 1, "poolName": "Default", "serverUrl": github, "gitHubUrl": github, "workFolder": "_work"});
    for (name, text) in [
        ("started.js", script),
        ("completed.js", script),
        (
            "ca.crt",
            annotations["podtailor.dev/report-ca"].as_str().unwrap(),
        ),
        ("token", &Caller::of(cluster, runner, podtailor).await.token),
        ("own.sh", own_hook.unwrap_or_default()),
        (".runner", &settings.to_string()),
    ] {
        fs::write(home.join(name), text).unwrap();
    }
    // The kind of message, its length, and its text in UTF-16.
    let text: Vec<u8> = job(&github, step)
        .to_string()
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let length = u32::try_from(text.len()).unwrap();
    fs::write(
        home.join("job"),
        [&1_u32.to_le_bytes()[..], &length.to_le_bytes(), &text].concat(),
    )
    .unwrap();

    let mut worker = Command::new("sh");
    worker
        .args([
            "-c",
            "cat job | bin/Runner.Worker spawnclient 3 4 3<&0 4>&1",
        ])
        .current_dir(&home)
        .env_clear();
    worker
        .env("PATH", "/usr/bin:/bin")
        .env("LD_LIBRARY_PATH", prefix.join("lib"));
    worker.env("ACTIONS_RUNNER_HOOK_JOB_STARTED", home.join("started.js"));
    worker.env(
        "ACTIONS_RUNNER_HOOK_JOB_COMPLETED",
        home.join("completed.js"),
    );
    worker
        .env("PODTAILOR_REPORTS_ADDRESS", podtailor.to_string())
        .env("PODTAILOR_REPORTS_NAME", SERVER_NAME);
    worker.envs(own_hook.map(|_| ("PODTAILOR_OWN_HOOK_STARTED", home.join("own.sh"))));
    // The worker exits with 100 plus the job's result.
    let output = worker.output().await.unwrap();
    assert!(output.status.code() >= Some(100), "{output:?}");
    std::mem::take(&mut uploads.lock().unwrap())
}

/// The runner writes beside its own files. The package has only an older Node.js than it asks for.
async fn install(prefix: &Path, home: &Path) {
    fs::create_dir_all(home.join("externals/node20/bin")).unwrap();
    Command::new("cp")
        .arg("-rL")
        .arg(prefix.join("lib/actions-runner/bin"))
        .arg(home)
        .run()
        .await;
    symlink(
        prefix.join("bin/node"),
        home.join("externals/node20/bin/node"),
    )
    .unwrap();
    fs::set_permissions(
        home.join("bin/Runner.Worker"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
}

async fn serve_github() -> (Arc<Mutex<Uploads>>, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (uploads, address) = (
        Arc::default(),
        format!("http://{}/", listener.local_addr().unwrap()),
    );
    let answer = async |State((uploads, address)): State<(Arc<Mutex<Uploads>>, String)>,
                        uri: Uri,
                        body: Bytes| {
        let (mut uploads, text) = (uploads.lock().unwrap(), String::from_utf8_lossy(&body));
        match uri.path() {
            "/blob/GetJobLogsSignedBlobURL" => uploads.log += &text,
            "/blob/GetStepSummarySignedBlobURL" => uploads.summary += &text,
            path if path.ends_with("completejob") => {
                uploads.completion = serde_json::from_str(&text).unwrap();
            }
            _ => {}
        }
        let blob = format!(
            "{address}blob/{}?signed=1",
            uri.path().rsplit('/').next().unwrap()
        );
        let answer = json!({"ok": true, "logs_url": blob, "summary_url": blob, "soft_size_limit": 1 << 26, "blob_storage_type": "BLOB_STORAGE_TYPE_UNSPECIFIED"});
        ([("content-type", "application/json")], answer.to_string())
    };
    let routes = Router::new()
        .fallback(answer)
        .with_state((Arc::clone(&uploads), address.clone()));
    #[expect(clippy::disallowed_methods, reason = "it ends with the test")]
    tokio::spawn(async { axum::serve(listener, routes).await });
    (uploads, address)
}

/// The message in which GitHub hands over a job of one step.
fn job(github: &str, step: &str) -> Value {
    let id = |number: u8| format!("00000000-0000-0000-0000-00000000000{number}");
    let context = [
        ("repository", "acme/trainer"),
        ("repository_owner", "acme"),
        ("ref", "refs/pull/7/merge"),
        ("event_name", "pull_request"),
        ("actor", "example"),
        ("run_id", "18273645501"),
        ("run_attempt", "1"),
        ("server_url", github),
        ("api_url", github),
    ];
    let mut context = context
        .map(|(key, value)| json!({"k": key, "v": value}))
        .to_vec();
    context.push(json!({"k": "event", "v": {"t": 2, "d": []}}));
    let variables = [
        ("system.github.results_endpoint", github),
        ("system.github.launch_endpoint", github),
        ("system.github.job", "test"),
        ("system.github.token", "placeholder-token"),
        ("system.culture", "en-US"),
        ("DistributedTask.UploadStepSummary", "true"),
    ];
    let authorization =
        json!({"scheme": "OAuth", "parameters": {"AccessToken": "placeholder-token"}});
    json!({
        "messageType": "RunnerJobRequest", "jobId": id(1), "jobName": "test", "jobDisplayName": "test", "requestId": 1,
        "plan": {"planId": id(2), "planType": "actions", "version": 12}, "timeline": {"id": id(3)},
        "resources": {"endpoints": [{"name": "SystemVssConnection", "url": github, "data": {}, "authorization": authorization}]},
        "variables": Value::from_iter(variables.map(|(name, value)| (name, json!({"value": value})))),
        "contextData": {"github": {"t": 2, "d": context}},
        "steps": [{
            "type": "action", "id": id(4), "name": "step", "contextName": "step", "reference": {"type": "script"},
            "condition": "success()", "inputs": {"type": 2, "map": [{"Key": "script", "Value": step}]},
        }],
    })
}
