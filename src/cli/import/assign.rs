//! Decides which templates are imported, and for which scale sets.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use super::{
    Options,
    find::{Holder, Inventory, Mount},
    scale_set::{Mounted, ScaleSet},
    secret,
};
use crate::{
    rules::hook_template::Converted,
    text::{
        diagnostic::{Diagnostic, Problem},
        glob::Globs,
        yaml::Trail,
    },
};

pub struct Import {
    pub name: String,
    /// Where the template came from, for a comment.
    pub source: String,
    /// Globs of scale sets, by namespace if that is known.
    pub targets: Targets,
    pub converted: Converted,
}

type Targets = BTreeMap<Option<String>, BTreeSet<String>>;

/// The scale sets that mount each key, by the position of its holder.
type Users = BTreeMap<(usize, String), Vec<ScaleSet>>;

pub fn templates(inventory: Inventory, options: &Options) -> (Vec<Import>, Vec<Problem>) {
    let Inventory {
        holders,
        mounts,
        mut problems,
    } = inventory;
    let mut users = users(&holders, mounts, &mut problems);
    let mut imports = Vec::new();
    for (position, mut holder) in holders.into_iter().enumerate() {
        let is_mounted = |key: &String| users.contains_key(&(position, key.clone()));
        let has_several = holder.templates.len() > 1;
        for key in chosen_keys(&holder, is_mounted, options, &mut problems) {
            let Some(mut template) = holder.templates.remove(&key) else {
                continue;
            };
            problems.append(&mut template.problems);
            let scale_sets = users.remove(&(position, key.clone()));
            let targets = targets(
                scale_sets.unwrap_or_else(|| holder.scale_sets.clone()),
                &holder,
                options,
            );
            let stem = key.rsplit_once('.').map_or(&*key, |(stem, _)| stem);
            let mut import = Import {
                name: if has_several {
                    format!("{}-{stem}", holder.name)
                } else {
                    holder.name.clone()
                },
                source: match &holder.namespace {
                    _ if key.is_empty() => holder.place.clone(),
                    Some(namespace) => {
                        format!("{} {namespace}/{}, key {key}", holder.kind, holder.name)
                    }
                    None => format!("{} {}, key {key}", holder.kind, holder.name),
                },
                targets,
                converted: template.converted,
            };
            if holder.kind == "Secret" {
                problems.extend(secret::withhold_values(&mut import));
            }
            imports.push(import);
        }
    }
    if let (Some(key), true) = (&options.key, imports.is_empty()) {
        let message = format!("no ConfigMap or Secret has a hook template under the key `{key}`");
        problems.push(error(
            "--key",
            &message,
            "name a key that has `metadata` or `spec` at its top",
        ));
    }
    if !options.files.is_empty() {
        settle_scale_sets(&mut imports, &options.scale_sets, &mut problems);
        refuse_second_templates(&imports, &mut problems);
    }
    (imports, problems)
}

/// A pod mounts only what is in its own namespace, so the holder's is the runners'.
fn targets(scale_sets: Vec<ScaleSet>, holder: &Holder, options: &Options) -> Targets {
    let is_beside_podtailor =
        |namespace: &String| holder.is_labelled && *namespace == options.namespace;
    let home = holder
        .namespace
        .clone()
        .filter(|namespace| !is_beside_podtailor(namespace));
    let mut targets = Targets::new();
    for ScaleSet { name, namespace } in scale_sets {
        targets
            .entry(namespace.or_else(|| home.clone()))
            .or_default()
            .extend(name);
    }
    if targets.is_empty() {
        targets.insert(home, BTreeSet::new());
    }
    targets
}

fn users(holders: &[Holder], mounts: Vec<Mount>, problems: &mut Vec<Problem>) -> Users {
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (position, holder) in holders.iter().enumerate() {
        by_name
            .entry((&*holder.kind, &*holder.name))
            .or_default()
            .push(position);
    }
    let mut users = Users::new();
    for Mount {
        scale_set,
        keys,
        place,
    } in mounts
    {
        // In a projected volume the last source wins.
        let found = keys.iter().rev().find_map(|mounted| {
            let mut named = by_name.get(&(mounted.kind, &*mounted.name))?.iter();
            let position = named.find(|&&position| {
                let holder = &holders[position];
                let namespaces = holder.namespace.as_ref().zip(scale_set.namespace.as_ref());
                namespaces.is_none_or(|(a, b)| a == b)
                    && holder.templates.contains_key(&mounted.key)
            })?;
            Some((*position, mounted.key.clone()))
        });
        if let Some(found) = found.or_else(|| bare_file(holders, keys.last()?)) {
            users.entry(found).or_default().push(scale_set);
        } else if let Some(mounted) = keys.last() {
            let message = format!(
                "this scale set mounts the key `{}` of the {} {}, but no template was found there",
                mounted.key, mounted.kind, mounted.name
            );
            let help = "check that the key exists; with files, give the file that has it too";
            problems.push(warning(&place, &message, help));
        }
    }
    users
}

/// A file that holds only a template, and is named like the mounted key: some tool puts it in the ConfigMap.
fn bare_file(holders: &[Holder], mounted: &Mounted) -> Option<(usize, String)> {
    let stem = Path::new(&mounted.key).file_stem()?;
    let mut files = holders.iter().enumerate().filter(|(_, holder)| {
        holder.kind.is_empty()
            && *holder.name == *stem
            && holder.scale_sets.iter().all(|it| it.name.is_none())
    });
    let (position, _) = files.next()?;
    files.next().is_none().then(|| (position, String::new()))
}

/// The hooks read one file, so several templates in one place are never all for the same pod.
fn chosen_keys(
    holder: &Holder,
    is_mounted: impl Fn(&String) -> bool,
    options: &Options,
    problems: &mut Vec<Problem>,
) -> Vec<String> {
    let all: Vec<_> = holder.templates.keys().cloned().collect();
    if let Some(key) = options.key.as_ref().filter(|_| !holder.kind.is_empty()) {
        return all.into_iter().filter(|other| other == key).collect();
    }
    if options.files.is_empty() || all.iter().any(&is_mounted) {
        return all.into_iter().filter(is_mounted).collect();
    }
    if all.len() > 1 {
        let message = format!(
            "the {} {} holds several templates: {}",
            holder.kind,
            holder.name,
            all.join(", ")
        );
        let help = "import each with --key KEY --scale-set GLOB, or also give the scale sets that mount them";
        problems.push(error(&holder.place, &message, help));
        return Vec::new();
    }
    all
}

/// `--scale-set` is for the only template, or else for those that the files assign to none.
fn settle_scale_sets(imports: &mut [Import], given: &[String], problems: &mut Vec<Problem>) {
    let given: BTreeSet<_> = given
        .iter()
        .filter(|glob| !glob.trim().is_empty())
        .cloned()
        .collect();
    let is_only = imports.len() == 1;
    let mut is_used = false;
    for import in imports {
        let is_unassigned = import.targets.values().all(BTreeSet::is_empty);
        if !given.is_empty() && (is_only || is_unassigned) {
            for scale_sets in import.targets.values_mut() {
                scale_sets.clone_from(&given);
            }
            is_used = true;
        } else if is_unassigned {
            let message = "nothing says which scale sets this template is for";
            let help = "name them with --scale-set GLOB; --scale-set '*' means all";
            problems.push(error(&import.source, message, help));
        }
        import
            .targets
            .retain(|_, scale_sets| !scale_sets.is_empty());
    }
    if !given.is_empty() && !is_used && problems.is_empty() {
        let message = "the files name each template's scale sets, so this option has no effect";
        problems.push(warning(
            "--scale-set",
            message,
            "leave it out, or import one template",
        ));
    }
}

fn refuse_second_templates(imports: &[Import], problems: &mut Vec<Problem>) {
    let share_pods = |one: &Import, other: &Import| {
        one.targets.iter().any(|(namespace, own)| {
            other.targets.iter().any(|(other_namespace, theirs)| {
                let namespaces = namespace.as_ref().zip(other_namespace.as_ref());
                namespaces.is_none_or(|(a, b)| a == b)
                    && Globs::new(own).surely_overlap(&Globs::new(theirs))
            })
        })
    };
    for (position, import) in imports.iter().enumerate() {
        if let Some(first) = imports[..position]
            .iter()
            .find(|first| share_pods(first, import))
        {
            let message = format!(
                "this template and {} would apply to the same pods",
                first.source
            );
            let help = "import each on its own with --scale-set GLOB, or also give the scale sets that mount them";
            problems.push(error(&import.source, &message, help));
        }
    }
}

pub fn warning(place: &str, message: &str, help: &str) -> Problem {
    Problem::of(
        place,
        Diagnostic::warning(&Trail::Root, message).advise(help),
    )
}

pub fn error(place: &str, message: &str, help: &str) -> Problem {
    Problem::of(place, Diagnostic::error(&Trail::Root, message).advise(help))
}
