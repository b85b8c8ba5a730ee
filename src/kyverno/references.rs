//! What a patch says about its own place, settled at load: `$(./../name)` and `{{ @ }}`.

use std::fmt::Write;

use serde_json::Value;

use super::anchors::Anchor;

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

/// A leaf of a patch.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub patch: &'a Value,
    pub path: &'a [Step<'a>],
}

impl Place<'_> {
    /// The expression that `@` stands for: the same place in the pod.
    pub fn in_pod(self) -> String {
        let mut expression = "request.object".to_owned();
        for step in self.path {
            // Writing to a string cannot fail.
            let _ = match step {
                Step::Key(key) => write!(expression, ".{}", Value::from(Anchor::split(key).1)),
                Step::Index(index) => write!(expression, "[{index}]"),
            };
        }
        expression
    }

    fn follow(&self, relative: &str) -> Option<&str> {
        let mut path = self.path.to_vec();
        for step in relative.split('/').filter(|step| *step != ".") {
            match step {
                ".." => drop(path.pop()?),
                _ => path.push(step.parse().map_or(Step::Key(step), Step::Index)),
            }
        }
        let found = path.iter().try_fold(self.patch, |value, step| match step {
            Step::Index(index) => value.get(index),
            Step::Key(wanted) => {
                let named = |key| Anchor::split(key).1 == Anchor::split(wanted).1;
                Some(value.as_object()?.iter().find(|(key, _)| named(key))?.1)
            }
        });
        found?.as_str()
    }
}

/// A ConfigMap holds no more, so only references can make a longer string.
const MAX_LENGTH: usize = 1 << 20;

/// Fills in references and turns `\$(` into `$(`. Kubernetes' own `$(VARIABLE)` is left alone.
pub fn expand(text: &str, place: Option<Place<'_>>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("$(") {
        let escaped = before.strip_suffix('\\');
        expanded.push_str(escaped.unwrap_or(before));
        let is_reference =
            escaped.is_none() && (after.starts_with("./") || after.starts_with("../"));
        if let Some(place) = place.filter(|_| is_reference)
            && let Some((path, after)) = after.split_once(')')
        {
            let found = place.follow(path);
            expanded.push_str(
                found.ok_or_else(|| format!("`$({path})` names no string of this patch"))?,
            );
            rest = after;
        } else {
            expanded.push_str("$(");
            rest = after;
        }
        if expanded.len() > MAX_LENGTH {
            return Err("its references make this string longer than 1 MiB".to_owned());
        }
    }
    Ok(expanded + rest)
}
