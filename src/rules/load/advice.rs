//! Warnings about rules that work, and are likely not what their author wants.

use crate::{
    expression::Variable,
    rules::{Action, Condition, Definition, HostPorts},
    text::{
        diagnostic::{Fault, Faults},
        yaml::{Node, Trail},
    },
};

pub fn give(rule: &Definition, node: &Node, at: &Trail<'_>, faults: &mut Faults) {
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
    if node.get("deny").is_some()
        && node.get("onMissing").is_none()
        && !rule.is_audit()
        && needs_job(rule)
    {
        let message = "a job that ARC reports late, or never, escapes this `deny`";
        faults.push(Fault::warning(&at.key("deny"), message).at_key().advise(
            "add `onMissing: deny` to refuse such a job, or `onMissing: skip` to let it run",
        ));
    }
}

fn needs_job(rule: &Definition) -> bool {
    let mut conditions = rule.conditions();
    let mut preconditions = rule.preconditions.iter();
    conditions.any(|(_, condition)| matches!(condition, Condition::Text(key, _) if key.needs_job()))
        || preconditions.any(|precondition| precondition.variables().contains(&Variable::Job))
}
