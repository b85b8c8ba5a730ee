//! The `configMap` and `apiCall` entries of a `context`, which are answered from memory.

use serde_json::{Value, json};

use crate::{
    model::{context::Read, facts::Topic, pod::Kind},
    policies::{
        kyverno::{error::Error, scope::Scope, template::Template, value},
        source::{Excerpt, Loaded},
    },
};

/// The expressions that stand for the pod's own namespace.
const POD_NAMESPACE: [&str; 3] = [
    "{{request.namespace}}",
    "{{request.object.metadata.namespace}}",
    "{{serviceAccountNamespace}}",
];

#[derive(Debug)]
pub enum Lookup {
    Namespace(Template),
    ConfigMap {
        /// `None` stands for the pod's.
        namespace: Option<String>,
        name: Template,
    },
    RunnerPod(Named),
    EphemeralRunner(Named),
}

#[derive(Debug)]
pub struct Named {
    namespace: Template,
    name: Template,
}

impl Lookup {
    pub fn config_map(source: &Excerpt<'_>) -> Loaded<Self> {
        source.only_keys(&["name", "namespace"])?;
        let namespace = source.field("namespace");
        let given = namespace.value.as_str().filter(|given| !given.is_empty());
        Ok(Self::ConfigMap {
            namespace: watched_namespace(given.unwrap_or("default"), &namespace)?,
            name: template(source.required_text("name")?, &source.field("name"))?,
        })
    }

    pub fn api_call(source: &Excerpt<'_>) -> Loaded<Self> {
        let unsupported = |at: Excerpt<'_>, what: &str| {
            at.error(format!("an `apiCall` {what} is not supported")).with_help(
                "podtailor sends no request during an admission; it can get a Namespace, a ConfigMap, \
                 and the pod's runner Pod or EphemeralRunner, each by its name",
            )
        };
        if let Some(service) = source.optional("service") {
            return Err(unsupported(service, "to a `service`"));
        }
        if let Some(method) = source
            .optional("method")
            .filter(|method| method.value != "GET")
        {
            return Err(unsupported(method, "with another method than GET"));
        }
        source.only_keys(&["urlPath", "method", "jmesPath", "default"])?;
        let (path, at) = (
            source.required_text("urlPath")?.trim(),
            source.field("urlPath"),
        );
        let core = path.strip_prefix("/api/v1/namespaces/");
        let arc = path.strip_prefix("/apis/actions.github.com/v1alpha1/namespaces/");
        let named = |(namespace, name)| {
            Ok(Named {
                namespace: template(namespace, &at)?,
                name: template(name, &at)?,
            })
        };

        let lookup = if let Some(parts) = core.and_then(|rest| rest.split_once("/pods/")) {
            Self::RunnerPod(named(parts)?)
        } else if let Some(parts) = arc.and_then(|rest| rest.split_once("/ephemeralrunners/")) {
            Self::EphemeralRunner(named(parts)?)
        } else if let Some((namespace, name)) =
            core.and_then(|rest| rest.split_once("/configmaps/"))
        {
            Self::ConfigMap {
                namespace: watched_namespace(namespace, &at)?,
                name: template(name, &at)?,
            }
        } else {
            Self::Namespace(template(core.unwrap_or("/"), &at)?)
        };
        let (Self::Namespace(name)
        | Self::ConfigMap { name, .. }
        | Self::RunnerPod(Named { name, .. })
        | Self::EphemeralRunner(Named { name, .. })) = &lookup;
        let outline = name.outline("name").unwrap_or_default();
        let outline = value::text(&outline);
        if outline.is_empty() || outline.contains(['/', '?']) {
            return Err(unsupported(at, "to this path"));
        }
        Ok(lookup)
    }

    pub fn read(&self) -> Option<Read> {
        match self {
            Self::Namespace(_) => Some(Read::Namespaces),
            Self::ConfigMap { namespace, name } => Some(Read::ConfigMaps {
                namespace: namespace.clone(),
                name: match name {
                    Template::Scalar(name) => name.as_str().map(str::to_owned),
                    _ => None,
                },
            }),
            Self::RunnerPod(_) | Self::EphemeralRunner(_) => None,
        }
    }

    pub fn awaits(&self) -> &'static [Topic] {
        match self {
            Self::RunnerPod(_) => &[Topic::Runner],
            Self::EphemeralRunner(_) => &[Topic::Runner, Topic::Job, Topic::JobName],
            Self::Namespace(_) | Self::ConfigMap { .. } => &[],
        }
    }

    pub fn get(&self, scope: Scope<'_>) -> Result<Value, Error> {
        let request = scope.admission();
        let render = |name: &Template| {
            name.render(scope)
                .map(|name| value::text(&name).into_owned())
        };
        // Such a pod has a runner and a job, so a `default` must not stand in for one that is late.
        let is_hook_pod = Kind::of(request.original).is_some_and(|kind| !kind.is_runner());
        let runner = |named: &Named| {
            let runner = request.runner.ok_or(if is_hook_pod {
                Error::Unknown("runner")
            } else {
                Error::NotFound("the pod has no runner")
            })?;
            let is_runner = render(&named.namespace)? == request.namespace
                && runner["metadata"]["name"] == render(&named.name)?;
            is_runner.then_some(runner).ok_or(Error::NotFound(
                "its path names another pod than this pod's runner",
            ))
        };
        Ok(match self {
            Self::Namespace(name) => scope
                .budget()
                .copy(&*request.namespace_named(&render(name)?)?)?,
            Self::ConfigMap { namespace, name } => {
                let namespace = namespace.as_deref().unwrap_or(request.namespace);
                let is_fixed = matches!(name, Template::Scalar(_));
                let found = request
                    .config_maps(namespace, Some(&render(name)?), is_fixed)?
                    .pop();
                scope
                    .budget()
                    .copy(&*found.ok_or(Error::NotFound("its ConfigMap does not exist"))?)?
            }
            Self::RunnerPod(named) => scope.budget().copy(runner(named)?)?,
            Self::EphemeralRunner(_) if is_hook_pod && request.job.is_none() => {
                return Err(Error::Unknown("job"));
            }
            Self::EphemeralRunner(named) => {
                let status = request.job.map_or(json!({}), |job| {
                    json!({"jobRepositoryName": job.repository, "jobDisplayName": job.name, "workflowRunId": job.run_id})
                });
                json!({"metadata": scope.budget().copy(&runner(named)?["metadata"])?, "status": status})
            }
        })
    }
}

fn template(text: &str, at: &Excerpt<'_>) -> Loaded<Template> {
    if !text.contains("{{") {
        return Ok(Template::Scalar(text.into()));
    }
    Template::load(&at.with_value(&text.into()))
}

/// The namespace must be known before a pod arrives, so that its ConfigMaps can be watched.
fn watched_namespace(text: &str, at: &Excerpt<'_>) -> Loaded<Option<String>> {
    if POD_NAMESPACE.contains(&text.replace(' ', "").as_str()) {
        Ok(None)
    } else if text.contains("{{") {
        Err(at
            .error("a computed namespace is not supported for a ConfigMap")
            .with_help("write its name, or {{ request.namespace }}"))
    } else {
        Ok(Some(text.to_owned()))
    }
}
