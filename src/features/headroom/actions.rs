//! The request behind each [`Action`]. All may be repeated, and none changes a pod other than the one that was judged.

use kube::{
    Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    decide::{Action, Reason},
    placeholder::{self, Template},
    pods::Placeholder,
};
use crate::{
    cluster::client::{self, pods},
    engine::actions::headroom::Plan,
    jobs::{Gates, Pod, RunnerPod},
    model::{
        pod,
        reservation::{
            HOME, RESERVATION_LABEL, SIZE_ANNOTATION, State, label_patch, protections, ungate_patch,
        },
    },
    patch::merge,
    text::json::Json,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot combine the runner's constraints with its rule's")]
    Describe(#[from] merge::Error),
    #[error("cannot create the placeholder")]
    Create(#[source] Box<kube::Error>),
    #[error(
        "cannot resize the placeholder, so it holds more capacity than the job needs until the job starts"
    )]
    Resize(#[source] Box<kube::Error>),
    #[error("cannot delete the placeholder")]
    Remove(#[source] Box<kube::Error>),
    #[error("cannot update the runner")]
    Update(#[source] Box<kube::Error>),
    #[error("cannot delete the runner")]
    DeleteRunner(#[source] Box<kube::Error>),
}

impl Error {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Describe(_) | Self::Create(_) | Self::Remove(_) => Reason::PlaceholderNotCreated,
            Self::Resize(_) => Reason::PlaceholderNotResized,
            Self::Update(_) | Self::DeleteRunner(_) => Reason::RunnerNotReleased,
        }
    }
}

/// What a placeholder or a runner's patch is made from.
pub struct Sources<'a> {
    /// The runner pod, with its whole spec.
    pub pod: Value,
    pub plan: &'a Plan,
    /// The hostname labels of the nodes that the runner should avoid.
    pub avoided: Vec<String>,
}

pub struct Actor {
    pub client: Client,
    pub template: Template,
}

impl Actor {
    /// Whether it was done. If not, a pod had changed, and the watch will show how.
    pub async fn perform(
        &self,
        action: &Action,
        runner: Option<&RunnerPod>,
        sources: Option<&Sources<'_>>,
    ) -> Result<bool, Error> {
        let placeholders = pods(&self.client, HOME);
        match (action, runner, sources) {
            (Action::Reserve(name), _, Some(Sources { pod, plan, avoided })) => {
                let mut manifest = self.template.first(pod, plan)?;
                placeholder::avoid(&mut manifest, avoided);
                self.create(name, manifest).await
            }
            (Action::Replace(name, size), Some(runner), Some(Sources { pod, plan, .. })) => {
                let node = runner.destination.as_deref().unwrap_or_default();
                let manifest = self.template.replacement(pod, plan, size, node)?;
                self.create(name, manifest).await
            }
            (Action::Shrink(placeholder, size), ..) => {
                let patch = Patch::Strategic(placeholder::resize_patch(placeholder, size));
                let (name, params) = (&placeholder.pod.key.name, PatchParams::default());
                let resized = placeholders.patch_subresource("resize", name, &params, &patch);
                unless_stale(resized.await).map_err(Error::Resize)
            }
            (Action::Remove(placeholder), ..) => {
                let params = only(&placeholder.pod).grace_period(0);
                let deleted = placeholders.delete(&placeholder.pod.key.name, &params);
                unless_stale(deleted.await).map_err(Error::Remove)
            }
            (Action::Annotate, Some(runner), Some(Sources { plan, .. })) => {
                let mut annotations = protections(|key| plan.metadata.annotations.get(key));
                annotations.retain(|key, _| !runner.protections.contains(key));
                annotations.insert(SIZE_ANNOTATION, plan.size.to_string());
                let patch = json!({"metadata": {"annotations": annotations}});
                self.update(runner, patch).await
            }
            (Action::Release(placeholder), Some(runner), Some(Sources { pod, .. })) => {
                self.update(runner, release_patch(pod, placeholder)).await
            }
            (Action::ReleaseOther(other, placeholder), ..) => {
                self.update(other, release_patch(&other.facts.pod(), placeholder))
                    .await
            }
            (Action::GiveBack(_), Some(runner), _) => {
                self.update(runner, label_patch(State::Cancelled)).await
            }
            (Action::Mark(state), Some(runner), _) if runner.gates == Gates::None => {
                self.update(runner, label_patch(*state)).await
            }
            (Action::Mark(state), Some(runner), _) => {
                self.update(runner, ungate_patch(*state)).await
            }
            (Action::GiveUp(_), Some(runner), _) => {
                self.update(runner, ungate_patch(State::Cancelled)).await
            }
            (Action::DeleteRunner(_) | Action::MakeRoom, Some(RunnerPod { pod, .. }), _) => {
                let runners = pods(&self.client, &pod.key.namespace);
                unless_stale(runners.delete(&pod.key.name, &only(pod)).await)
                    .map_err(Error::DeleteRunner)
            }
            _ => Ok(false),
        }
    }

    async fn create(&self, name: &str, mut manifest: Value) -> Result<bool, Error> {
        *manifest.make(&["metadata", "name"]) = name.into();
        let request = kube::core::Request::new(pods(&self.client, HOME).resource_url());
        let created = async {
            let request = request
                .create(&PostParams::default(), manifest.to_string().into())
                .map_err(kube::Error::BuildRequest)?;
            self.client.request_text(request).await
        };
        // "Not found" would be about the namespace, and is worth an Event.
        match created.await {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            Err(error) => Err(Error::Create(error.into())),
        }
    }

    async fn update(&self, runner: &RunnerPod, mut patch: Value) -> Result<bool, Error> {
        *patch.make(&["metadata", "resourceVersion"]) = runner.pod.version.as_str().into();
        let (key, params) = (&runner.pod.key, PatchParams::default());
        let runners = pods(&self.client, &key.namespace);
        let patch = Patch::Strategic(patch);
        unless_stale(runners.patch_metadata(&key.name, &params, &patch).await)
            .map_err(Error::Update)
    }
}

fn release_patch(runner: &Value, placeholder: &Placeholder) -> Value {
    let node = placeholder.pod.node.as_deref().unwrap_or_default();
    // While a pod is gated, each of its terms may gain requirements, but their number is fixed.
    let mut terms = pod::required_terms(runner).to_vec();
    if terms.is_empty() {
        terms.push(json!({}));
    }
    for term in &mut terms {
        let fields = term.make(&["matchFields"]).make_list();
        fields.push(placeholder::on_node(node));
    }
    // The API server adds tolerations to a placeholder for its devices and its RuntimeClass.
    let own = runner["spec"]["tolerations"].items();
    let gained = (placeholder.tolerations.iter()).filter(|toleration| !own.contains(toleration));

    let mut patch = ungate_patch(State::Held);
    *patch.make(&["spec", "tolerations"]) = own.iter().chain(gained).cloned().collect();
    *patch.make(&pod::REQUIRED_TERMS) = terms.into();
    *patch.make(&["metadata", "labels", RESERVATION_LABEL]) = runner["metadata"]["uid"].clone();
    patch
}

fn only(pod: &Pod) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: Some(pod.uid.clone()),
        resource_version: Some(pod.version.clone()),
    })
}

fn unless_stale<T>(result: kube::Result<T>) -> Result<bool, Box<kube::Error>> {
    match result {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
        Err(error) if client::is_missing(&error) => Ok(false),
        Err(error) => Err(error.into()),
    }
}
