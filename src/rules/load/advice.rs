//! Warnings about rules that work, and are likely not what their author wants.

use crate::{
    model::{
        fast_start::{THROTTLED, is_throttled},
        pod::{self, Kind},
    },
    rules::{Action, Definition, HostPorts},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        yaml::Trail,
    },
};

pub fn give(rule: &Definition, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    if rule
        .caches
        .iter()
        .any(|cache| format!("{}/", cache.mount_path).starts_with("/__w/"))
    {
        let message = "hooks 0.8 compare the size of /__w after each copy, and with a cache there they wait 15 s for it to agree";
        diagnostics.push(
            Diagnostic::warning(&at.key("caches"), message).advise("mount the cache outside /__w"),
        );
    }
    let mut limits = rule.outlines().filter(|_| rule.matches.takes(Kind::Runner));
    if limits.any(|pod| {
        pod::containers(&pod).any(|it| {
            (it["name"] == "$runner" || it["name"] == pod::RUNNER_CONTAINER) && is_throttled(it)
        })
    }) {
        diagnostics.push(
            Diagnostic::warning(&at.key("mutate"), THROTTLED)
                .advise("remove the limit, or raise it to 1"),
        );
    }
    let drops_ports = |action: &Action| matches!(action, Action::HostPorts(HostPorts::Drop));
    if rule.actions.iter().any(drops_ports) {
        let message = "`hostPorts: drop` empties `job.services.*.ports` in workflows";
        let diagnostic = Diagnostic::warning(&at.key("hostPorts"), message);
        diagnostics.push(
            diagnostic.advise("use `hostPorts: isolate`, unless Pod Security forbids host ports"),
        );
    }
}
