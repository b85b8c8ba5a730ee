//! A rule in podtailor's own format, checked and compiled.

use std::sync::LazyLock;

use crate::{
    expression::{Expression, Variable},
    model::pod::Kind,
    patch::{
        json_patch::JsonPatch,
        merge::{Compiler, Patch},
        schema::{Dialect, Reader, Shape},
    },
    rules::{
        Cache, Condition, Headroom, Inherit, Matcher, Phrase, caches,
        load::spec::{HostPorts, Mode, OnFailure, OneOrMany, Placement, RuleSpec},
    },
    text::{
        diagnostic::{Fault, Faults},
        yaml::{Node, Trail},
    },
};

pub static SHAPE: LazyLock<Shape> = LazyLock::new(Shape::of::<RuleSpec>);

/// Names go in an annotation, with commas between them, and in metrics.
const MAX_NAME: usize = 128;

#[derive(Debug)]
pub struct Native {
    pub matches: Matcher,
    pub exclude: Option<Matcher>,
    pub preconditions: Vec<Expression>,
    pub deny: Option<Phrase>,
    pub inherit: Option<Box<Inherit>>,
    pub host_ports: HostPorts,
    pub merge: Option<Patch>,
    pub operations: JsonPatch,
    pub owned_by_runner: bool,
    pub caches: Vec<Cache>,
    pub headroom: Option<Box<Headroom>>,
    /// `None` leaves the matter to other rules.
    pub placement: Option<Placement>,
    /// What the expressions in `deny` and `mutate` read.
    pub variables: Vec<Variable>,
    pub mode: Mode,
    pub on_error: OnFailure,
    pub on_missing: OnFailure,
}

impl Native {
    /// A rule that does nothing, with every default.
    pub fn new(matches: Matcher) -> Self {
        Self {
            matches,
            exclude: None,
            preconditions: Vec::new(),
            deny: None,
            inherit: None,
            host_ports: HostPorts::Keep,
            merge: None,
            operations: JsonPatch::default(),
            owned_by_runner: false,
            caches: Vec::new(),
            headroom: None,
            placement: None,
            variables: Vec::new(),
            mode: Mode::Enforce,
            on_error: OnFailure::Deny,
            on_missing: OnFailure::Skip,
        }
    }

    /// The rule and its name. It goes on past a fault, so that one check reports them all.
    pub fn compile(node: &Node, at: &Trail<'_>, faults: &mut Faults) -> Option<(String, Self)> {
        let spec: RuleSpec = Reader::read(node, &SHAPE, at, faults)?;
        let mut matches = spec.matches.unwrap_or_default();
        matches.pods.get_or_insert(OneOrMany(vec![Kind::Workflow]));
        let base = Self::new(Matcher::compile(matches, &at.key("match"), faults));
        let exclude = spec
            .exclude
            .map(|exclude| Matcher::compile(exclude, &at.key("exclude"), faults));
        let inherit = spec.inherit.map(|inherit| {
            Box::new(Inherit::compile(
                inherit,
                spec.allow_unknown_fields,
                &at.key("inherit"),
                faults,
            ))
        });

        let dialect = Dialect {
            directives: true,
            expressions: true,
            unknown_fields: spec.allow_unknown_fields,
            ..Dialect::POD
        };
        let mut compiler = Compiler::new(dialect, faults);
        let preconditions = preconditions(
            &OneOrMany::flatten(spec.preconditions),
            &mut compiler,
            &at.key("preconditions"),
        );
        let caches = caches::compile(spec.caches, &mut compiler, &at.key("caches"));
        if !caches.is_empty() && !base.matches.takes(Kind::Workflow) {
            compiler.faults.push(
                Fault::error(&at.key("caches"), "only a workflow pod gets caches")
                    .advise("add `workflow` to `match.pods`"),
            );
        }
        // What those read is looked up when they are, and a missing fact there does not skip the rule.
        compiler.variables.clear();
        let deny = spec
            .deny
            .and_then(|text| denial(text, &mut compiler, &at.key("deny")));
        let (mutate, at_mutate) = (node.get("mutate"), at.key("mutate"));
        let part = |key| Some((mutate?.get(key)?, at_mutate.key(key)));
        let merge = part("patchStrategicMerge").and_then(|(node, at)| compiler.pod(node, &at));
        let operations =
            part("patchesJson6902").map(|(node, at)| JsonPatch::compile(node, &mut compiler, &at));

        let mut rule = Self {
            // With no conditions it would hold for every pod, which nobody means by `exclude: {}`.
            exclude: exclude.filter(|exclude| !exclude.conditions.is_empty()),
            preconditions,
            deny,
            inherit,
            host_ports: spec.host_ports.unwrap_or(base.host_ports),
            merge,
            operations: operations.unwrap_or_default(),
            owned_by_runner: spec.owned_by_runner,
            caches,
            placement: spec.placement,
            variables: compiler.variables,
            mode: spec.mode.unwrap_or(base.mode),
            on_error: spec.on_error.unwrap_or(base.on_error),
            on_missing: spec.on_missing.unwrap_or(base.on_missing),
            ..base
        };
        if let Some(headroom) = spec.headroom {
            rule.placement.get_or_insert(Placement::SameNode);
            rule.headroom =
                Some(Headroom::compile(headroom, &rule, node, dialect, at, faults).into());
        }
        rule.check_runner_only(at, faults);
        let name = spec.name?;
        if name.is_empty()
            || name.len() > MAX_NAME
            || name.contains(|c: char| c == ',' || c.is_control())
        {
            let fault = Fault::error(&at.key("name"), "not a usable name");
            faults.push(fault.help(format!(
                "a name has 1 to {MAX_NAME} characters, on one line, with no comma"
            )));
        }
        Some((name, rule))
    }

    /// A runner pod has no job yet, and no runner but itself.
    fn check_runner_only(&self, at: &Trail<'_>, faults: &mut Faults) {
        if !self.matches.takes(Kind::Runner)
            || self.matches.takes(Kind::Workflow)
            || self.matches.takes(Kind::Step)
        {
            return;
        }
        let mut report = |at: &Trail<'_>| {
            let fault = Fault::error(
                at,
                "this has no meaning for a runner pod, which is created before it has a job",
            );
            faults.push(
                fault
                    .at_key()
                    .advise("move it to a rule for `pods: workflow`"),
            );
        };
        let is_placed = self
            .placement
            .is_some_and(|placement| placement != Placement::Keep);
        let waits_for_job = self
            .preconditions
            .iter()
            .any(|precondition| precondition.variables().contains(&Variable::Job));
        let keys = [
            ("inherit", self.inherit.is_some()),
            ("ownedByRunner", self.owned_by_runner),
            ("placement", is_placed),
            ("preconditions", waits_for_job),
            ("mutate", self.variables.contains(&Variable::Job)),
        ];
        keys.into_iter()
            .filter(|(_, used)| *used)
            .for_each(|(key, _)| report(&at.key(key)));
        for (section, condition) in self.conditions() {
            if matches!(condition, Condition::Text(key, _) if key.needs_job()) {
                report(&at.key(section).key(condition.key()));
            }
        }
    }

    /// Each condition, with the key of the section that holds it.
    pub fn conditions(&self) -> impl Iterator<Item = (&'static str, &Condition)> {
        let sections = [
            ("match", Some(&self.matches)),
            ("exclude", self.exclude.as_ref()),
        ];
        sections.into_iter().flat_map(|(section, matcher)| {
            matcher
                .into_iter()
                .flat_map(|matcher| &matcher.conditions)
                .map(move |condition| (section, condition))
        })
    }
}

fn denial(text: String, compiler: &mut Compiler<'_>, at: &Trail<'_>) -> Option<Phrase> {
    if matches!(text.trim(), "" | "true" | "false") {
        compiler.faults.push(
            Fault::error(at, "`deny` takes a message")
                .advise("say why the pod is refused, or remove `deny`"),
        );
    }
    Phrase::compile(text, compiler, at)
}

fn preconditions(
    sources: &[String],
    compiler: &mut Compiler<'_>,
    at: &Trail<'_>,
) -> Vec<Expression> {
    let expressions = sources.iter().enumerate().filter_map(|(index, source)| {
        let at = at.index(index);
        // As in a workflow's `if`, the braces are optional.
        let bare = source
            .trim()
            .strip_prefix("${{")
            .and_then(|rest| rest.strip_suffix("}}"))
            .unwrap_or(source);
        let expression = Expression::compile(bare.trim())
            .map_err(|mistake| {
                compiler
                    .faults
                    .push(Fault::error(&at, mistake.message).help(mistake.help));
            })
            .ok()?;
        compiler.note(expression.variables(), &at);
        Some(expression)
    });
    expressions.collect()
}
