//! A runner's own pod affinity, rewritten so that it picks the same nodes for its placeholder.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    model::{pod, reservation::RESERVATION_LABEL},
    text::json::Json,
};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Makes terms that were written in the runner's namespace, with its labels, mean the same on the placeholder.
pub fn translate(pod: &mut Value, runner: &Value) {
    let Some(affinity) = pod.make(&["spec"]).get_mut("affinity") else {
        return;
    };
    let translate_term = |term: &mut Value| {
        if term["namespaces"].items().is_empty() && term["namespaceSelector"].is_null() {
            *term.make(&["namespaces"]) = json!([runner["metadata"]["namespace"]]);
        }
        // The API server has already merged the runner's values for these into the selector.
        term.unset("matchLabelKeys");
        term.unset("mismatchLabelKeys");
    };
    for kind in ["podAffinity", "podAntiAffinity"] {
        let Some(terms) = affinity.get_mut(kind) else {
            continue;
        };
        terms
            .items_mut(REQUIRED)
            .iter_mut()
            .for_each(translate_term);
        for weighted in terms.items_mut(PREFERRED) {
            translate_term(weighted.make(&["podAffinityTerm"]));
        }
        if kind == "podAffinity" {
            // The scheduler waives a self-matching affinity term for the first such pod.
            // A placeholder lacks those labels and would stay Pending, so drop the term.
            terms.retain_items(REQUIRED, |term| !selects(term, runner));
            continue;
        }
        // Anti-affinity works both ways, and would keep the placeholder's own runner out.
        for term in terms
            .items_mut(REQUIRED)
            .iter_mut()
            .filter(|term| selects(term, runner))
        {
            let other = json!({"key": RESERVATION_LABEL, "operator": "NotIn", "values": [runner["metadata"]["uid"]]});
            term.make(&["labelSelector", "matchExpressions"])
                .make_list()
                .push(other);
        }
    }
}

fn selects(term: &Value, pod: &Value) -> bool {
    let selector = LabelSelector::deserialize(&term["labelSelector"]).ok();
    selector
        .and_then(|selector| Selector::try_from(selector).ok())
        .is_some_and(|selector| selector.matches(&pod::labels(pod)))
}
