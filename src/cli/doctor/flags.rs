//! Reads one flag of `podtailor serve` from a container, as `serve` itself would.
//!
//! The variable, default and parser of each flag come from `serve`'s own definition. Flags are read
//! one by one, because the Deployment may run another release, with flags that this one lacks.

use clap::{Arg, ArgAction, ArgMatches, Args, Command};
use k8s_openapi::api::core::v1::Container;

use super::report::Finding;
use crate::cli::serve;

pub struct Flags<'a> {
    container: &'a Container,
    serve: Command,
    /// Flags whose value Kubernetes fills in when the pod starts.
    unknown: Vec<String>,
    refused: Vec<Finding>,
}

impl<'a> Flags<'a> {
    pub fn of(container: &'a Container) -> Self {
        let mut serve = serve::Options::augment_args(Command::new("serve"));
        serve.build();
        Self {
            container,
            serve,
            unknown: Vec::new(),
            refused: Vec::new(),
        }
    }

    pub fn list(&mut self, flag: &'static str) -> Vec<String> {
        let matches = self.parse(flag);
        let values = matches.iter().filter_map(|it| it.get_raw(flag)).flatten();
        let values = values.filter(|value| !value.is_empty());
        values.map(|it| it.to_string_lossy().into()).collect()
    }

    pub fn text(&mut self, flag: &'static str) -> Option<String> {
        self.list(flag).pop()
    }

    pub fn is_on(&mut self, flag: &'static str) -> bool {
        let matches = self.parse(flag);
        matches.is_some_and(|it| matches!(it.try_get_one(flag), Ok(Some(true))))
    }

    /// What was wrong with the flags that were read, or could not be known.
    pub fn into_findings(mut self) -> Vec<Finding> {
        if !self.unknown.is_empty() {
            self.refused.push(Finding::warning(
                format!(
                    "the value of {} is not known, because it may come from valueFrom, envFrom or \
                     $(NAME). The checks below assume the default",
                    self.unknown.join(", ")
                ),
                "To have it checked, write the value in the Deployment's args.",
            ));
        }
        self.refused
    }

    fn parse(&mut self, flag: &'static str) -> Option<ArgMatches> {
        let mut arguments = self.serve.get_arguments();
        let definition = arguments.find(|it| it.get_long() == Some(flag));
        debug_assert!(definition.is_some(), "serve has no --{flag}");
        let definition = definition?;

        let values = self.given(flag, definition).unwrap_or_else(|| {
            self.unknown.push(format!("--{flag}"));
            Vec::new()
        });
        // A copy without the variable, which clap would read from doctor's own environment.
        let copy = Arg::new(flag)
            .long(flag)
            .action(ArgAction::Append)
            .value_parser(definition.get_value_parser().clone())
            .value_delimiter(definition.get_value_delimiter())
            .default_values(definition.get_default_values());
        let command = Command::new("serve").no_binary_name(true).arg(copy);
        let words = values.iter().map(|value| format!("--{flag}={value}"));
        let refusal = match command.try_get_matches_from(words) {
            Ok(matches) => return Some(matches),
            Err(refusal) => refusal.to_string(),
        };
        let reason = refusal.lines().next().unwrap_or_default();
        self.refused.push(Finding::failure(
            format!(
                "podtailor serve cannot start: {}",
                reason.trim_start_matches("error: ")
            ),
            "Correct that flag, or its PODTAILOR_ variable, in the Deployment.",
        ));
        None
    }

    /// The flag's values, or else its variable's. `None` where they are not known.
    fn given(&self, flag: &str, definition: &Arg) -> Option<Vec<&'a str>> {
        let Container { command, args, .. } = self.container;
        let mut words = command.iter().chain(args).flatten().map(String::as_str);
        let mut values = Vec::new();
        while let Some(word) = words.next() {
            match word.strip_prefix("--").and_then(|it| it.strip_prefix(flag)) {
                Some("") if definition.get_action().takes_values() => values.extend(words.next()),
                Some("") => values.push("true"),
                Some(rest) => values.extend(rest.strip_prefix('=')),
                None => {}
            }
        }
        if let (true, Some(name)) = (values.is_empty(), definition.get_env()) {
            values = self.variable(&name.to_string_lossy())?;
        }
        (!values.iter().any(|value| value.contains("$("))).then_some(values)
    }

    fn variable(&self, name: &str) -> Option<Vec<&'a str>> {
        let Container { env, env_from, .. } = self.container;
        match env.iter().flatten().rfind(|it| it.name == name) {
            Some(variable) if variable.value_from.is_some() => None,
            Some(variable) => Some(vec![variable.value.as_deref().unwrap_or_default()]),
            None => (env_from.iter().flatten())
                .all(|source| !name.starts_with(source.prefix.as_deref().unwrap_or_default()))
                .then(Vec::new),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn container(fields: &str) -> Container {
        serde_saphyr::from_str(&format!("name: podtailor\n{fields}")).unwrap()
    }

    fn findings(flags: Flags<'_>) -> String {
        format!("{:?}", flags.into_findings())
    }

    #[test]
    fn flags_are_read_in_each_spelling_and_win_over_variables() {
        let container = container(
            "
args: [serve, --from-a-later-release, x, --rules-namespace, a, '--rules-namespace=b,c', --lease-other=x, --caches]
env:
- {name: PODTAILOR_RULES_NAMESPACE, value: ignored}
- {name: PODTAILOR_RUNNER_NAMESPACE, value: 'd,e'}",
        );
        let mut flags = Flags::of(&container);
        assert_eq!(flags.list("rules-namespace"), ["a", "b", "c"]);
        assert_eq!(flags.list("runner-namespace"), ["d", "e"]);
        assert_eq!(flags.text("lease").unwrap(), "podtailor");
        assert!(flags.is_on("caches") && !flags.is_on("headroom"));
        assert_eq!(findings(flags), "[]");
    }

    #[test]
    fn a_variable_takes_every_spelling_that_serve_takes() {
        let spellings = [("true", true), ("True", true), ("1", true), ("off", false)];
        for (value, is_on) in spellings {
            let container = container(&format!(
                "env: [{{name: PODTAILOR_CACHES, value: '{value}'}}]"
            ));
            assert_eq!(Flags::of(&container).is_on("caches"), is_on, "{value}");
        }
    }

    #[test]
    fn a_value_that_serve_refuses_is_a_failure() {
        let container = container("env: [{name: PODTAILOR_CACHES, value: maybe}]");
        let mut flags = Flags::of(&container);
        assert!(!flags.is_on("caches"));
        assert!(findings(flags).contains("cannot start: invalid value 'maybe'"));
    }

    #[test]
    fn a_value_that_kubernetes_fills_in_is_not_known() {
        for (fields, is_known) in [
            ("envFrom: [{configMapRef: {name: a}}]", false),
            ("envFrom: [{prefix: AWS_, configMapRef: {name: a}}]", true),
            ("env: [{name: PODTAILOR_LEASE, valueFrom: {}}]", false),
            ("args: ['--lease=$(NAME)']", false),
        ] {
            let container = container(fields);
            let mut flags = Flags::of(&container);
            assert_eq!(flags.text("lease").unwrap(), "podtailor");
            let said = findings(flags);
            assert_eq!(!said.contains("--lease is not known"), is_known, "{said}");
        }
    }
}
