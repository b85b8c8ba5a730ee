//! What a feature says of itself: how it is turned on, and what it needs.

use clap::{Arg, ArgAction, ArgMatches, Command, builder::BoolishValueParser};
use serde::Serialize;

use crate::{
    features::{ALL, Start},
    rules::Rule,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Feature {
    /// With a flag of its own, it is turned on by the chart's value `NAME.enabled`.
    pub name: &'static str,
    pub switch: Switch,
    /// Its controller runs on one replica, and works in each `--runner-namespace`.
    pub needs_leader: bool,
    /// What the replicas need for it, beyond what admissions need.
    pub grants: &'static [Grant],
    pub companion: Option<Companion>,
    #[serde(skip)]
    pub is_used_by: fn(&Rule) -> bool,
    #[serde(skip)]
    pub start: fn(&mut Start<'_>),
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Switch {
    Always,
    Flag(Flag),
    /// It is on with the feature of this name.
    With(&'static str),
}

#[derive(Serialize)]
pub struct Flag {
    pub long: &'static str,
    pub env: &'static str,
    pub help: &'static str,
}

/// A Deployment besides the replicas that a feature needs, with a service account of the same name.
#[derive(Serialize)]
pub struct Companion {
    pub name: &'static str,
    pub grants: &'static [Grant],
}

#[derive(Clone, Copy, Serialize)]
pub struct Grant {
    pub verbs: &'static [&'static str],
    /// As kubectl spells it: `resource[.group][/subresource]`.
    pub resource: &'static str,
    pub place: Place,
    /// With none, it is for every object.
    pub names: &'static [&'static str],
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Place {
    Cluster,
    OwnNamespace,
    RunnerNamespaces,
    Namespace(&'static str),
}

impl Grant {
    pub const fn new(verbs: &'static [&'static str], resource: &'static str, place: Place) -> Self {
        Self {
            verbs,
            resource,
            place,
            names: &[],
        }
    }

    pub const fn watch(resource: &'static str, place: Place) -> Self {
        Self::new(&["list", "watch"], resource, place)
    }
}

impl Feature {
    /// The feature whose flag turns this one on.
    pub fn switched_by(&self) -> Option<(&'static str, &Flag)> {
        match &self.switch {
            Switch::Always => None,
            Switch::Flag(flag) => Some((self.name, flag)),
            Switch::With(name) => ALL.iter().find(|it| it.name == *name)?.switched_by(),
        }
    }
}

/// The flags that are on.
#[derive(Debug)]
pub struct Switches(Vec<&'static str>);

impl Switches {
    pub fn new(mut is_on: impl FnMut(&'static str) -> bool) -> Self {
        Self(
            flags()
                .map(|flag| flag.long)
                .filter(|long| is_on(long))
                .collect(),
        )
    }

    pub fn has(&self, feature: &Feature) -> bool {
        (feature.switched_by()).is_none_or(|(_, flag)| self.0.contains(&flag.long))
    }

    pub fn features(&self) -> impl Iterator<Item = &'static Feature> {
        ALL.into_iter().filter(|feature| self.has(feature))
    }

    pub fn needs_leader(&self) -> bool {
        self.features().any(|feature| feature.needs_leader)
    }
}

fn flags() -> impl Iterator<Item = &'static Flag> {
    ALL.into_iter().filter_map(|feature| match &feature.switch {
        Switch::Flag(flag) => Some(flag),
        Switch::Always | Switch::With(_) => None,
    })
}

impl clap::Args for Switches {
    fn augment_args(command: Command) -> Command {
        command.args(flags().map(|flag| {
            let arg = Arg::new(flag.long)
                .long(flag.long)
                .env(flag.env)
                .help(flag.help);
            arg.action(ArgAction::SetTrue)
                .value_parser(BoolishValueParser::new())
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Switches {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self::new(|flag| matches.get_flag(flag)))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}
