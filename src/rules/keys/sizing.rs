//! A rule's `sizing`.

use k8s_openapi::apimachinery::pkg::api::resource::Quantity as QuantityText;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    expression::Variable,
    model::{
        pod::Kind,
        sizing::{Amounts, MissRate, Resource, Terms},
    },
    patch::merge::Compiler,
    rules::{Matcher, OneOrMany, Phrase},
    text::{diagnostic::Diagnostic, yaml::Trail},
};

/// Set the job container's requests from the job's earlier runs. It needs job history.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(rename = "Sizing")]
pub struct Spec {
    /// Which requests to set. The default is both.
    resources: Option<OneOrMany<Resource>>,
    /// The least to request.
    min: Option<Bounds>,
    /// The most to request, for each of `resources`.
    max: Bounds,
    /// The share of runs that may use more memory than they requested. The default is `1%`.
    miss_rate: Option<String>,
    /// Runs with the same key share a size. The default is the job's repository, workflow and name.
    key: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "SizingBounds")]
struct Bounds {
    cpu: Option<QuantityText>,
    memory: Option<QuantityText>,
}

#[derive(Debug)]
pub struct Sizing {
    pub terms: Terms,
    /// `None` is the default key.
    pub key: Option<Phrase>,
}

impl Sizing {
    pub fn compile(
        spec: Spec,
        matches: &Matcher,
        compiler: &mut Compiler<'_>,
        at: &Trail<'_>,
    ) -> Self {
        let key = spec
            .key
            .and_then(|text| Phrase::compile(text, compiler, &at.key("key")));
        if key.is_none() {
            compiler.note(&[Variable::Job, Variable::JobName], at);
        }
        let diagnostics = &mut *compiler.diagnostics;
        if !matches.takes(Kind::Workflow) {
            diagnostics.push(
                Diagnostic::error(at, "only a workflow pod is sized")
                    .at_key()
                    .advise("add `workflow` to `match.pods`"),
            );
        }
        let resources = spec
            .resources
            .map_or(Resource::ALL.to_vec(), |resources| resources.0);
        if resources.is_empty() {
            diagnostics.push(
                Diagnostic::error(&at.key("resources"), "there is nothing to size")
                    .advise("list cpu, memory or both"),
            );
        }
        let (min, max) = (spec.min.unwrap_or_default().amounts(), spec.max.amounts());
        for &resource in &resources {
            let (name, at_max) = (resource.name(), at.key("max"));
            match max.get(resource) {
                None => diagnostics.push(
                    Diagnostic::error(&at_max, format!("`max.{name}` is missing")).help(format!(
                        "give a maximum that fits on your nodes, or leave {name} out of `resources`"
                    )),
                ),
                Some(0) => diagnostics.push(Diagnostic::error(
                    &at_max.key(name),
                    format!("`max.{name}` must be greater than zero"),
                )),
                most if min.get(resource) > most => {
                    diagnostics.push(Diagnostic::error(
                        &at_max.key(name),
                        format!("`max.{name}` is less than `min.{name}`"),
                    ));
                }
                Some(_) => {}
            }
        }
        let miss_rate = spec
            .miss_rate
            .map_or(Ok(MissRate::default()), |text| text.parse());
        let miss_rate = miss_rate.unwrap_or_else(|error| {
            diagnostics.push(Diagnostic::error(&at.key("missRate"), error.to_string()));
            MissRate::default()
        });
        let max = Amounts::from_fn(|resource| {
            max.get(resource).filter(|_| resources.contains(&resource))
        });
        Self {
            terms: Terms {
                miss_rate,
                min,
                max,
            },
            key,
        }
    }
}

impl Bounds {
    fn amounts(&self) -> Amounts {
        Amounts::from_fn(|resource| {
            let text = match resource {
                Resource::Cpu => &self.cpu,
                Resource::Memory => &self.memory,
            };
            Some(resource.amount(text.as_ref()?.0.parse().ok()?))
        })
    }
}
