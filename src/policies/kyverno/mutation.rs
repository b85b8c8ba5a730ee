//! What a rule does: one patch, or `foreach` loops of them.

use std::borrow::Cow;

use serde_json::Value;

use super::budget::Exceeded;
use super::conditions::Conditions;
use super::context::{Context, Lookup};
use super::error::Error;
use super::json_patch::JsonPatch;
use super::scope::{Binding, Scope};
use super::source::{Excerpt, Loaded, both};
use super::template::{Expression, Template};
use super::{Finding, anchors, merge};
use crate::model::budget;
use crate::text::json::Json;

const STEPS_PER_TURN: usize = 400;

/// The body of a rule or of a loop.
#[derive(Debug)]
pub struct Mutation {
    context: Context,
    preconditions: Conditions,
    action: Action,
}

#[derive(Debug)]
enum Action {
    Merge(Template),
    Patch(JsonPatch),
    Loops(Vec<Loop>),
}

#[derive(Debug)]
struct Loop {
    list: Expression,
    descending: bool,
    /// How many loops are around this one: the `N` of `elementN`.
    nesting: usize,
    body: Mutation,
}

pub enum Progress<'a> {
    Ran,
    Unmet(&'a str),
}

impl Mutation {
    pub fn load_rule(rule: &Excerpt<'_>, warnings: &mut Vec<Finding>) -> Loaded<Self> {
        let mutate = rule.field("mutate");
        if let Some(targets) = mutate.optional("targets") {
            let refusal = targets.error(
                "`targets` is not supported: podtailor changes only the pod that is being created",
            );
            return both(
                Err::<(), _>(refusal),
                Self::load(rule, &mutate, 0, warnings),
            )
            .map(|((), step)| step);
        }
        mutate.only_keys(&[
            "patchStrategicMerge",
            "patchesJson6902",
            "foreach",
            "mutateExistingOnPolicyUpdate",
        ])?;
        Self::load(rule, &mutate, 0, warnings)
    }

    fn load(
        guards: &Excerpt<'_>,
        actions: &Excerpt<'_>,
        nesting: usize,
        warnings: &mut Vec<Finding>,
    ) -> Loaded<Self> {
        let checks = both(
            Context::load(&guards.field("context")),
            Conditions::load(&guards.field("preconditions")),
        );
        let ((context, preconditions), action) =
            both(checks, Action::load(actions, nesting, warnings))?;
        Ok(Self {
            context,
            preconditions,
            action,
        })
    }

    /// What its `context`, and those of its loops, read of the cluster.
    pub fn lookups(&self) -> Vec<&Lookup> {
        let loops = match &self.action {
            Action::Loops(loops) => &loops[..],
            Action::Merge(_) | Action::Patch(_) => &[],
        };
        let inner = loops.iter().flat_map(|each| each.body.lookups());
        self.context.lookups().chain(inner).collect()
    }

    /// The pod is copied when it is first written to.
    pub fn run(&self, scope: Scope<'_>, pod: &mut Cow<'_, Value>) -> Result<Progress<'_>, Error> {
        let bindings = self.context.bind(scope)?;
        let scope = scope.with_bindings(&bindings);
        if let Some(reason) = self.preconditions.unmet(scope)? {
            return Ok(Progress::Unmet(reason));
        }
        match &self.action {
            Action::Merge(template) => {
                let Some(patch) = anchors::resolve(template.render(scope)?, pod, scope.budget())?
                else {
                    return Ok(Progress::Unmet("the condition of an anchor does not hold"));
                };
                // The merge rebuilds each list that it passes through.
                budget::spend(budget::weight(pod)).map_err(Exceeded::from)?;
                scope.writes().note_fragment(&patch);
                merge::apply(pod.to_mut(), patch)?;
            }
            Action::Patch(patch) => patch.apply(scope, pod.to_mut())?,
            Action::Loops(loops) => run_loops(loops, scope, pod)?,
        }
        Ok(Progress::Ran)
    }
}

/// `request.object` stands still during a loop, and catches up before the next one.
fn run_loops(loops: &[Loop], scope: Scope<'_>, pod: &mut Cow<'_, Value>) -> Result<(), Error> {
    for (position, each) in loops.iter().enumerate() {
        if position > 0 && matches!(pod, Cow::Owned(_)) {
            let object = scope.budget().copy(pod)?;
            let object = super::with_namespace(&object, scope.namespace());
            each.run(scope.with_object(&object), pod)?;
        } else {
            each.run(scope, pod)?;
        }
    }
    Ok(())
}

impl Action {
    fn load(source: &Excerpt<'_>, nesting: usize, warnings: &mut Vec<Finding>) -> Loaded<Self> {
        let mut given = ["foreach", "patchStrategicMerge", "patchesJson6902"]
            .into_iter()
            .filter_map(|key| Some((key, source.optional(key).filter(|s| s.value != "")?)));
        let Some((key, action)) = given.next() else {
            return Err(
                source.error("expected `patchStrategicMerge`, `patchesJson6902` or `foreach`")
            );
        };
        for (other, unused) in given {
            warnings.push(unused.warning(format!("`{other}` has no effect beside `{key}`")));
        }
        Ok(match key {
            "foreach" => Self::Loops(action.each(|entry| Loop::load(entry, nesting, warnings))?),
            "patchStrategicMerge" => {
                anchors::warn_of_idle(&action, warnings)?;
                Self::Merge(Template::load_patch(&action)?)
            }
            _ => Self::Patch(JsonPatch::load(&action)?),
        })
    }
}

impl Loop {
    fn load(entry: &Excerpt<'_>, nesting: usize, warnings: &mut Vec<Finding>) -> Loaded<Self> {
        entry.only_keys(&[
            "list",
            "order",
            "context",
            "preconditions",
            "patchStrategicMerge",
            "patchesJson6902",
            "foreach",
        ])?;
        entry.required_text("list")?;
        let body = Mutation::load(entry, entry, nesting + 1, warnings)?;
        let descending = match entry.choice("order", &["Ascending", "Descending"])? {
            Some(order) => order == "Descending",
            // A merge moves its entry to the front, so going backwards keeps the list's order.
            None => matches!(body.action, Action::Merge(_)),
        };
        Ok(Self {
            list: Expression::load(&entry.field("list"))?,
            descending,
            nesting,
            body,
        })
    }

    fn run(&self, scope: Scope<'_>, pod: &mut Cow<'_, Value>) -> Result<(), Error> {
        let list = self.list.search(scope, None)?;
        let elements = if list.is_array() {
            list.items()
        } else {
            std::slice::from_ref(&list)
        };
        let mut elements: Vec<_> = elements
            .iter()
            .enumerate()
            .filter(|(_, e)| !e.is_null())
            .collect();
        if self.descending {
            elements.reverse();
        }
        for (index, element) in elements {
            budget::spend(STEPS_PER_TURN).map_err(Exceeded::from)?;
            scope.budget().check()?;
            let index = Value::from(index);
            let bindings = [
                (Cow::from("element"), element),
                (format!("element{}", self.nesting).into(), element),
                ("elementIndex".into(), &index),
                (format!("elementIndex{}", self.nesting).into(), &index),
            ]
            .map(|(name, value)| Binding {
                name,
                value: Ok(Cow::Borrowed(value)),
            });
            self.body.run(scope.with_bindings(&bindings), pod)?;
        }
        Ok(())
    }
}
