//! Warnings about rules that work, and are likely not what their author wants.

use crate::{
    rules::{Action, Definition, HostPorts},
    text::{
        diagnostic::{Fault, Faults},
        yaml::Trail,
    },
};

pub fn give(rule: &Definition, at: &Trail<'_>, faults: &mut Faults) {
    for action in &rule.actions {
        match action {
            Action::Inherit(inherit)
                if inherit
                    .spec
                    .iter()
                    .any(|field| field.starts_with("serviceAccount")) =>
            {
                let message = "the job would run as the runner's service account, which can create pods and read the namespace's Secrets";
                let fault = Fault::warning(&at.key("inherit").key("spec"), message);
                faults.push(fault.advise("give jobs an account of their own, with `mutate`"));
            }
            Action::HostPorts(HostPorts::Drop) => {
                let message = "`hostPorts: drop` empties `job.services.*.ports` in workflows";
                faults
                    .push(Fault::warning(&at.key("hostPorts"), message).advise(
                        "use `hostPorts: isolate`, unless Pod Security forbids host ports",
                    ));
            }
            _ => {}
        }
    }
}
