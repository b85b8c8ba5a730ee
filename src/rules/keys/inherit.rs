//! A compiled `inherit`.

use std::collections::HashSet;

use crate::{
    patch::schema::{POD, Shape},
    rules::load::spec::{InheritSpec, OneOrMany},
    text::{
        diagnostic::{Diagnostic, Diagnostics, did_you_mean},
        glob::{Globs, WILDCARDS},
        yaml::Trail,
    },
};

const ACCOUNT_FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];

#[derive(Debug)]
pub struct Inherit {
    pub spec: Vec<String>,
    pub container: Vec<String>,
    pub labels: Globs,
    pub annotations: Globs,
    pub env: Globs,
    pub volume_mounts: Globs,
    /// The patterns of `env` that have no wildcard. Only these copy what reads a Secret.
    pub exact_env: HashSet<String>,
    /// The same for `volume_mounts`.
    pub exact_mounts: HashSet<String>,
}

impl Inherit {
    pub fn compile(
        spec: InheritSpec,
        unknown_fields: bool,
        at: &Trail<'_>,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let mut fields = |key, names, shape: &Shape| {
            let mut names: Vec<String> = OneOrMany::flatten(names);
            for (index, name) in names.iter().enumerate() {
                let at = at.key(key);
                let at = at.index(index);
                if let Some(help) = instead_of(name) {
                    diagnostics.push(
                        Diagnostic::error(&at, format!("`{name}` cannot be inherited"))
                            .advise(help),
                    );
                } else if key == "spec" && ACCOUNT_FIELDS.contains(&name.as_str()) {
                    let message = "the runner's service account cannot be inherited: it can create pods and read the namespace's Secrets";
                    diagnostics.push(
                        Diagnostic::never_works(&at, message)
                            .advise("give jobs an account of their own, with `mutate`"),
                    );
                } else if shape.field(name).is_none() && !unknown_fields {
                    let help = did_you_mean(name, shape.field_names())
                        .or_else(|| Some(format!("a Pod has it at `{}`", POD.home_of(name)?)));
                    diagnostics.push(
                        Diagnostic::error(&at, format!("unknown field `{}`", name.escape_debug()))
                            .help(help),
                    );
                }
            }
            names.retain(|name| !ACCOUNT_FIELDS.contains(&name.as_str()));
            names
        };
        let pod_fields = fields("spec", spec.spec, POD.at(&["spec"]));
        let mut container = fields(
            "container",
            spec.container,
            POD.at(&["spec", "containers"]).item(),
        );
        // Taking a whole list goes through the same guards as a glob does.
        let mut globs = |field: &str, patterns| {
            let whole = container.extract_if(.., |name| name == field).count() > 0;
            Globs::new(
                OneOrMany::flatten(patterns)
                    .into_iter()
                    .chain(whole.then(|| "*".to_owned())),
            )
        };
        let (env, volume_mounts) = (
            globs("env", spec.env),
            globs("volumeMounts", spec.volume_mounts),
        );
        Self {
            spec: pod_fields,
            container,
            labels: Globs::new(OneOrMany::flatten(spec.labels)),
            annotations: Globs::new(OneOrMany::flatten(spec.annotations)),
            exact_env: exact(&env),
            exact_mounts: exact(&volume_mounts),
            env,
            volume_mounts,
        }
    }
}

fn exact(globs: &Globs) -> HashSet<String> {
    let patterns = globs.patterns();
    patterns
        .filter(|pattern| !pattern.contains(WILDCARDS))
        .collect()
}

fn instead_of(field: &str) -> Option<&'static str> {
    match field {
        "containers" => Some("list the runner container's fields under `inherit.container`"),
        "volumes" => Some("list mount paths under `inherit.volumeMounts`; each brings its volume"),
        "nodeName" => Some("use `placement: sameNode`"),
        "priority" => Some("inherit `priorityClassName`; the API server works out the priority"),
        _ => None,
    }
}
