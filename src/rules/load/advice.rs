//! Warnings about rules that work, and are likely not what their author wants.

use crate::{
    rules::{Action, Definition, HostPorts},
    text::{
        diagnostic::{Diagnostic, Diagnostics},
        yaml::Trail,
    },
};

pub fn give(rule: &Definition, at: &Trail<'_>, diagnostics: &mut Diagnostics) {
    let drops_ports = |action: &Action| matches!(action, Action::HostPorts(HostPorts::Drop));
    if rule.actions.iter().any(drops_ports) {
        let message = "`hostPorts: drop` empties `job.services.*.ports` in workflows";
        let diagnostic = Diagnostic::warning(&at.key("hostPorts"), message);
        diagnostics.push(
            diagnostic.advise("use `hostPorts: isolate`, unless Pod Security forbids host ports"),
        );
    }
}
