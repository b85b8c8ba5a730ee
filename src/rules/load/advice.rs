//! Warnings about rules that work, and are likely not what their author wants.

use crate::{
    rules::{Action, Definition, HostPorts},
    text::{
        diagnostic::{Fault, Faults},
        yaml::Trail,
    },
};

pub fn give(rule: &Definition, at: &Trail<'_>, faults: &mut Faults) {
    let drops_ports = |action: &Action| matches!(action, Action::HostPorts(HostPorts::Drop));
    if rule.actions.iter().any(drops_ports) {
        let message = "`hostPorts: drop` empties `job.services.*.ports` in workflows";
        let fault = Fault::warning(&at.key("hostPorts"), message);
        faults
            .push(fault.advise("use `hostPorts: isolate`, unless Pod Security forbids host ports"));
    }
}
