//! The requests behind each [`Action`]. All may be repeated, and none touches a pod that has changed since it was judged.

use std::sync::Arc;

use kube::{
    Client,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde_json::{Value, json};

use super::{
    metrics::Metrics,
    placeholder::{self, SETTLING},
    seen::{Basics, Gates, Key, Placeholder, Runner, Workflow},
    step::{Action, Trouble},
    world::Slot,
};
use crate::{
    cluster::{client::pods, view::Trim},
    engine::reservation::{self, Plan},
    model::{
        pod,
        reservation::{
            HOME, RESERVATION_LABEL, SIZE_ANNOTATION, STATE_LABEL, State, label_patch, ungate_patch,
        },
    },
    patch::merge,
    text::json::Json,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot describe the placeholder")]
    Describe(#[from] Arc<merge::Error>),
    #[error("cannot create the placeholder")]
    Create(#[source] Box<kube::Error>),
    #[error("cannot resize the placeholder")]
    Resize(#[source] Box<kube::Error>),
    #[error("cannot label the placeholder")]
    Label(#[source] Box<kube::Error>),
    #[error("cannot delete the placeholder")]
    Remove(#[source] Box<kube::Error>),
    #[error("cannot look for the workflow pod")]
    Look(#[source] Box<kube::Error>),
    #[error("cannot update the runner")]
    Update(#[source] Box<kube::Error>),
    #[error("cannot delete the runner")]
    Retire(#[source] Box<kube::Error>),
}

impl Error {
    pub fn trouble(&self) -> Trouble {
        match self {
            Self::Describe(_) | Self::Create(_) | Self::Remove(_) | Self::Look(_) => {
                Trouble::NotCreated
            }
            Self::Resize(_) | Self::Label(_) => Trouble::NotResized,
            Self::Update(_) | Self::Retire(_) => Trouble::NotReleased,
        }
    }
}

/// What the rules want for a runner.
pub struct Order {
    pub plan: Plan,
    /// The placeholder to make, if one is to be made.
    pub manifest: Result<Value, Arc<merge::Error>>,
}

/// One reservation, as it was when its step was decided.
pub struct Case {
    pub key: Key,
    pub runner: Option<Slot<Runner>>,
    pub placeholder: Option<Slot<Placeholder>>,
    pub workflow: Option<Slot<Workflow>>,
    pub order: Option<Order>,
}

pub struct Actor {
    pub client: Client,
    pub metrics: Metrics,
}

impl Actor {
    /// Whether it was done. If not, a pod had changed, and the watch will say how.
    pub async fn perform(&self, action: &Action, case: &Case) -> Result<bool, Error> {
        let runner = case.runner.as_ref().map(|slot| &*slot.value);
        let placeholder = case.placeholder.as_ref().map(|slot| &*slot.value);
        match (action, runner, placeholder, &case.order) {
            (Action::CreatePlaceholder, _, _, Some(order)) => self.create(order).await,
            (Action::Shrink, _, Some(placeholder), Some(order)) => {
                self.shrink(placeholder, order).await
            }
            (Action::Release(node), Some(runner), _, Some(order)) => {
                self.release(runner, node, &order.plan).await
            }
            (Action::Settle, _, Some(placeholder), _) => self.label(placeholder, None).await,
            (Action::Replace, Some(runner), _, Some(order)) => self.replace(runner, order).await,
            (Action::RemovePlaceholder, _, Some(placeholder), _) => {
                let params = only(&placeholder.pod).grace_period(0);
                unless_stale(pods(&self.client, HOME).delete(&case.key.0, &params).await)
                    .map_err(Error::Remove)
            }
            (Action::Mark(state), Some(runner), ..) => {
                let patch = if runner.gates == Gates::None {
                    label_patch(*state)
                } else {
                    ungate_patch(*state)
                };
                let is_marked = self.update(runner, patch).await?;
                if is_marked {
                    self.metrics
                        .note_move(runner.state, *state, case.workflow.as_ref());
                }
                Ok(is_marked)
            }
            (Action::Retire(_), Some(runner), ..) => {
                let pods = pods(&self.client, case.key.namespace());
                unless_stale(pods.delete(case.key.runner(), &only(&runner.pod)).await)
                    .map_err(Error::Retire)
            }
            _ => Ok(false),
        }
    }

    async fn create(&self, order: &Order) -> Result<bool, Error> {
        let manifest = order.manifest.clone()?.to_string();
        let request = kube::core::Request::new(pods(&self.client, HOME).resource_url());
        let created = async {
            let request = request
                .create(&PostParams::default(), manifest.into())
                .map_err(kube::Error::BuildRequest)?;
            self.client.request_text(request).await
        };
        // "Not found" would be about the namespace, and is worth telling.
        match created.await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(false),
            created => created
                .map(|_| true)
                .map_err(|error| Error::Create(error.into())),
        }
    }

    /// The scheduler sees the label no later than the freed room, so no other placeholder can take that.
    async fn shrink(&self, placeholder: &Placeholder, order: &Order) -> Result<bool, Error> {
        let (pods, name) = (pods(&self.client, HOME), &placeholder.key.0);
        let mut resize = placeholder::shrinking(&order.manifest.clone()?);
        *resize.make(&["metadata", "uid"]) = placeholder.pod.uid.as_str().into();
        if !placeholder.is_settling && !self.label(placeholder, Some(SETTLING)).await? {
            return Ok(false);
        }
        let Err(error) = pods
            .patch_subresource(
                "resize",
                name,
                &PatchParams::default(),
                &Patch::Strategic(resize),
            )
            .await
        else {
            return Ok(true);
        };
        // Or one placeholder that cannot shrink would close its node to all others. If that is gone, so is the error.
        let unlabel =
            json!({"metadata": {"uid": placeholder.pod.uid, "labels": {STATE_LABEL: null}}});
        match unless_stale(
            pods.patch_metadata(name, &PatchParams::default(), &Patch::Merge(unlabel))
                .await,
        ) {
            Ok(false) => Ok(false),
            _ => Err(Error::Resize(error.into())),
        }
    }

    async fn label(&self, placeholder: &Placeholder, value: Option<&str>) -> Result<bool, Error> {
        let patch = json!({"metadata": {"resourceVersion": placeholder.pod.version, "labels": {STATE_LABEL: value}}});
        let pods = pods(&self.client, HOME);
        unless_stale(
            pods.patch_metadata(
                &placeholder.key.0,
                &PatchParams::default(),
                &Patch::Merge(patch),
            )
            .await,
        )
        .map_err(Error::Label)
    }

    async fn release(&self, runner: &Runner, node: &str, plan: &Plan) -> Result<bool, Error> {
        let Some(mut pod) = self
            .read(&runner.key, runner.key.runner())
            .await
            .map_err(Error::Update)?
        else {
            return Ok(false);
        };
        // While a pod is gated, each of its terms may gain requirements, but their number is fixed.
        let terms = pod.make(&pod::REQUIRED_TERMS).make_list();
        if terms.is_empty() {
            terms.push(json!({}));
        }
        for term in terms {
            term.make(&["matchFields"])
                .make_list()
                .push(placeholder::on_node(node));
        }
        // The rule may have gained some since the runner was admitted. Those that it has may not change.
        let admitted = pod["spec"]["tolerations"].items().to_vec();
        reservation::tolerate(&mut pod, plan).map_err(Arc::new)?;
        let gained = pod["spec"]["tolerations"]
            .items()
            .iter()
            .skip(admitted.len());

        let mut patch = ungate_patch(State::Held);
        *patch.make(&["spec", "tolerations"]) = admitted.iter().chain(gained).cloned().collect();
        *patch.make(&pod::REQUIRED_TERMS) = pod::required_terms(&pod).into();
        *patch.make(&["metadata", "labels", RESERVATION_LABEL]) = runner.pod.uid.as_str().into();
        *patch.make(&["metadata", "annotations", SIZE_ANNOTATION]) = plan.size.to_string().into();
        self.update(runner, patch).await
    }

    /// Watches are not in step, so a hand-over can look like a loss. The API server knows which it is.
    async fn replace(&self, runner: &Runner, order: &Order) -> Result<bool, Error> {
        let workflow = self
            .read(&runner.key, &pod::workflow_name(runner.key.runner()))
            .await
            .map_err(Error::Look)?;
        if workflow
            .as_ref()
            .and_then(Workflow::trim)
            .is_some_and(|workflow| workflow.belongs_to(runner))
        {
            return Ok(false);
        }
        let mut patch = label_patch(State::Lost);
        *patch.make(&["metadata", "annotations", SIZE_ANNOTATION]) =
            order.plan.size.to_string().into();
        if !self.update(runner, patch).await? {
            return Ok(false);
        }
        self.metrics.note_move(runner.state, State::Lost, None);
        self.create(order).await
    }

    async fn read(&self, key: &Key, name: &str) -> Result<Option<Value>, Box<kube::Error>> {
        Ok(pods(&self.client, key.namespace())
            .get_opt(name)
            .await?
            .map(|pod| json!(pod)))
    }

    async fn update(&self, runner: &Runner, mut patch: Value) -> Result<bool, Error> {
        *patch.make(&["metadata", "resourceVersion"]) = runner.pod.version.as_str().into();
        let pods = pods(&self.client, runner.key.namespace());
        unless_stale(
            pods.patch_metadata(
                runner.key.runner(),
                &PatchParams::default(),
                &Patch::Strategic(patch),
            )
            .await,
        )
        .map_err(Error::Update)
    }
}

fn only(pod: &Basics) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions {
        uid: Some(pod.uid.clone()),
        resource_version: Some(pod.version.clone()),
    })
}

fn unless_stale<T>(result: kube::Result<T>) -> Result<bool, Box<kube::Error>> {
    match result {
        Ok(_) => Ok(true),
        Err(kube::Error::Api(status)) if status.is_conflict() || status.is_not_found() => Ok(false),
        Err(error) => Err(error.into()),
    }
}
