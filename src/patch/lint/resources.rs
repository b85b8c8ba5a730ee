//! Requests and limits that no pod can have, or that no node can meet.

use serde_json::Value;

use super::literal;
use crate::{
    model::{pod, quantity::Quantity},
    patch::schema::{DIRECTIVE, if_absent},
    text::{
        diagnostic::{Diagnostic, Diagnostics, did_you_mean},
        json::Json,
        yaml::Trail,
    },
};

const NATIVE: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const MEBIBYTE: i128 = 1_000_000_000 << 20;

pub fn check(resources: &Value, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    for side in ["requests", "limits"] {
        let at = at.key(side);
        for (key, amount) in resources[side].entries() {
            if key != DIRECTIVE && !amount.is_null() {
                let (resource, at) = (if_absent(key).unwrap_or(key), at.key(key));
                check_name(resource, &at, diagnostics);
                check_amount(resource, amount, side == "requests", &at, diagnostics);
            }
        }
    }
    let at = at.key("requests");
    for (resource, request) in resources["requests"].entries() {
        let limit = &resources["limits"][resource];
        let Some((requested, limited)) = Quantity::of(request).zip(Quantity::of(limit)) else {
            continue;
        };
        let (request, limit) = (request.text(), limit.text());
        let (problem, help) = if requested > limited {
            ("above", "lower the request, or raise the limit")
        } else if requested < limited && pod::must_equal_limit(resource) {
            (
                "below",
                "Kubernetes does not overcommit this resource, so give only the limit",
            )
        } else {
            continue;
        };
        let message = format!("the request of {request} is {problem} the limit of {limit}");
        diagnostics.push(Diagnostic::never_works(&at.key(resource), message).advise(help));
    }
}

pub fn check_name(resource: &str, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let page_size = resource.strip_prefix("hugepages-");
    if NATIVE.contains(&resource)
        || resource.contains('/')
        || page_size.is_some_and(|size| size.parse::<Quantity>().is_ok())
    {
        return;
    }
    let help = match resource.to_ascii_lowercase().as_str() {
        "gpu" | "gpus" => Some("did you mean `nvidia.com/gpu`?".to_owned()),
        "mem" | "ram" => Some("did you mean `memory`?".to_owned()),
        "storage" | "disk" => Some("did you mean `ephemeral-storage`?".to_owned()),
        _ => did_you_mean(resource, NATIVE),
    };
    let known = "the resources are cpu, memory, ephemeral-storage, hugepages-<size>, and devices such as nvidia.com/gpu";
    let message = format!("Kubernetes has no resource `{}`", resource.escape_debug());
    diagnostics.push(
        Diagnostic::never_works(at, message)
            .at_key()
            .advise(help.as_deref().unwrap_or(known)),
    );
}

pub fn check_amount(
    resource: &str,
    amount: &Value,
    is_request: bool,
    at: &Trail<'_>,
    diagnostics: &mut Diagnostics,
) {
    let Some((text, quantity)) = literal(amount).zip(Quantity::of(amount)) else {
        return;
    };
    let in_bytes =
        resource == "memory" || resource.ends_with("storage") || resource.starts_with("hugepages-");
    let is_tiny = in_bytes && (1..MEBIBYTE).contains(&quantity.billionths());
    let number = text.trim_end_matches(char::is_alphabetic);
    let diagnostic = if is_tiny && text.ends_with('m') {
        // A container runs with any request, however small.
        let message = format!("`{text}` is in thousandths of a byte");
        let diagnostic = if is_request {
            Diagnostic::warning(at, message)
        } else {
            Diagnostic::never_works(at, message)
        };
        diagnostic.help(format!("did you mean `{number}Mi`?"))
    } else if is_tiny && number == text && text.len() <= 5 {
        Diagnostic::warning(at, format!("`{text}` is in bytes"))
            .help(format!("did you mean `{text}Mi` or `{text}Gi`?"))
    } else if resource == "cpu" && text.ends_with(['M', 'G', 'i']) && quantity > Quantity::default()
    {
        Diagnostic::never_works(at, format!("no node has {text} CPUs"))
            .help(format!("did you mean `{number}m` or `{number}`?"))
    } else if pod::is_device(resource) && !quantity.is_whole() {
        Diagnostic::never_works(at, format!("{resource} comes in whole units"))
            .advise("give a whole number")
    } else {
        return;
    };
    diagnostics.push(diagnostic);
}
