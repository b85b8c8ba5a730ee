//! `podtailor apply`

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use clap::ValueEnum;

use super::input;
use crate::{
    engine::{
        Verdict,
        offline::scenario::{Given, Scenario},
    },
    model::facts::Job,
    patch::diff,
    terminal::{render, tenancy::Owners},
};

#[derive(clap::Args)]
pub struct Options {
    /// A file or folder of rules
    #[arg(
        long,
        required = true,
        env = "PODTAILOR_RULES",
        value_name = "PATH",
        value_delimiter = ','
    )]
    rules: Vec<PathBuf>,
    /// A Pod or an AdmissionReview, in YAML or JSON; - for standard input; or a built-in pod: workflow-0.7, workflow-0.7-scheduler, workflow-0.8, step-0.7, step-0.8, runner
    file: PathBuf,
    /// Print only the resulting Pod, or the JSON Patch, on standard output
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
    /// The pod's namespace [default: its own, or "default"]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    owners: Owners,
    /// Refuse a workflow pod that no rule matches, as in serve
    #[arg(long)]
    require_match: bool,
    /// The runner's Pod and EphemeralRunner, and if wanted its Node and workflow pod; or "runner" for the built-in one
    #[arg(long, value_name = "FILE", help_heading = FACTS)]
    runner: Vec<PathBuf>,
    /// The runner's scale set
    #[arg(long, value_name = "NAME", help_heading = FACTS)]
    scale_set: Option<String>,
    /// The runner's node
    #[arg(long, value_name = "NAME", help_heading = FACTS)]
    node: Option<String>,
    /// The job's repository, such as acme/trainer
    #[arg(long, value_name = "OWNER/NAME", help_heading = FACTS)]
    repository: Option<String>,
    /// The workflow's file, such as ci.yml
    #[arg(long, value_name = "NAME", help_heading = FACTS)]
    workflow: Option<String>,
    /// The workflow's ref, such as refs/heads/main
    #[arg(long, value_name = "REF", help_heading = FACTS)]
    workflow_ref: Option<String>,
    /// The ref that the runner reported, such as refs/pull/7/merge
    #[arg(long = "ref", value_name = "REF", help_heading = FACTS)]
    git_ref: Option<String>,
    /// The event that the runner reported, such as push
    #[arg(long, value_name = "NAME", help_heading = FACTS)]
    event: Option<String>,
    /// The job's display name
    #[arg(long, value_name = "NAME", help_heading = FACTS)]
    job: Option<String>,
    /// The workflow run's id
    #[arg(long, value_name = "NUMBER", help_heading = FACTS)]
    run_id: Option<i64>,
    /// A variable of the job's container
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment, help_heading = FACTS)]
    env: Vec<(String, String)>,
    /// The Namespace and ConfigMaps that rules read
    #[arg(long, value_name = "FILE", help_heading = FACTS)]
    context: Vec<PathBuf>,
}

const FACTS: &str = "Facts, which a cluster would supply";

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Json,
    Yaml,
    Patch,
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .ok_or("expected NAME=VALUE")
}

pub fn run(options: &Options) -> anyhow::Result<bool> {
    let Some(rules) = options.owners.rules(&options.rules) else {
        return Ok(false);
    };
    let scenario = Scenario::new(
        input::read_one(&options.file, Path::new(""))?,
        options.given()?,
    )?;
    let outcome = scenario.decide(&rules, options.require_match);

    let explanation = render::explanation(&scenario, &rules, &outcome);
    let result = match &outcome.verdict {
        Verdict::Changed(object) => Some(object),
        Verdict::Unchanged => Some(&scenario.object),
        Verdict::Denied(_) => None,
    };
    let Some(output) = options.output else {
        let changes = result
            .map(|result| render::changes_and_repairs(&scenario.object, result))
            .unwrap_or_default();
        write!(
            anstream::stdout(),
            "{explanation}{}{changes}",
            if changes.is_empty() { "" } else { "\n" }
        )?;
        return Ok(result.is_some());
    };
    anstream::eprint!("{explanation}");
    let Some(result) = result else {
        return Ok(false);
    };
    let text = match output {
        Output::Json => format!("{result:#}\n"),
        Output::Yaml => render::yaml(result),
        Output::Patch => {
            serde_json::to_string_pretty(&diff::between(&scenario.object, result))? + "\n"
        }
    };
    super::print(text.as_bytes())
}

impl Options {
    fn given(&self) -> Result<Given, input::Error> {
        let read_all = |paths: &[PathBuf]| {
            let files = paths.iter().map(|path| input::read(path, Path::new("")));
            files
                .collect::<Result<Vec<_>, _>>()
                .map(|objects| objects.concat())
        };
        let text = |value: &Option<String>| value.clone().unwrap_or_default();
        Ok(Given {
            objects: read_all(&self.runner)?,
            context: read_all(&self.context)?,
            now: Some(std::time::SystemTime::now()),
            namespace: self.namespace.clone(),
            scale_set: self.scale_set.clone(),
            node: self.node.clone(),
            job: Job {
                repository: text(&self.repository),
                workflow: text(&self.workflow),
                workflow_ref: text(&self.workflow_ref),
                name: text(&self.job),
                run_id: self.run_id.unwrap_or_default(),
                git_ref: self.git_ref.clone(),
                event: self.event.clone(),
                ..Job::default()
            },
            env: self.env.iter().cloned().collect(),
        })
    }
}
