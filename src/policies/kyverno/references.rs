//! What a patch says about its own place, settled at load: `$(./../name)` and `{{ @ }}`.

use serde_json::Value;

use super::anchors::Anchor;

/// What a reference may stand for. A few characters must not be able to grow into megabytes.
const MAX_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub enum PathPart<'a> {
    Key(&'a str),
    Index(usize),
}

/// A leaf of a patch.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub patch: &'a Value,
    pub path: &'a [PathPart<'a>],
}

impl Place<'_> {
    /// The expression that `@` stands for: the same place in the pod.
    pub fn in_pod(self) -> Result<String, String> {
        let steps = self.path.iter().map(|step| match step {
            PathPart::Key(key) => format!(".{}", Value::from(Anchor::split(key).1)),
            PathPart::Index(index) => format!("[{index}]"),
        });
        let path: String = steps.collect();
        if path.len() > MAX_BYTES {
            return Err(format!(
                "the path that `@` stands for is longer than {MAX_BYTES} bytes"
            ));
        }
        Ok(format!("request.object{path}"))
    }

    fn follow(&self, reference: &str) -> Option<&str> {
        let (mut path, relative) = match reference.strip_prefix('/') {
            Some(absolute) => (
                Vec::new(),
                absolute.strip_prefix("mutate/patchStrategicMerge/")?,
            ),
            None => (self.path.to_vec(), reference),
        };
        for step in relative.split('/').filter(|step| *step != ".") {
            match step {
                ".." => drop(path.pop()?),
                _ => path.push(step.parse().map_or(PathPart::Key(step), PathPart::Index)),
            }
        }
        let found = path.iter().try_fold(self.patch, |value, step| match step {
            PathPart::Index(index) => value.get(index),
            PathPart::Key(key) => value.get(key).or_else(|| {
                ["", "+", "<"]
                    .iter()
                    .find_map(|sign| value.get(format!("{sign}({key})")))
            }),
        });
        found?.as_str().filter(|text| text.len() <= MAX_BYTES)
    }
}

/// Fills in references and turns `\$(` into `$(`. Kubernetes' own `$(VARIABLE)` is left alone.
pub fn expand(text: &str, place: Option<Place<'_>>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("$(") {
        let escaped = before.strip_suffix('\\');
        expanded.push_str(escaped.unwrap_or(before));
        let is_reference = escaped.is_none()
            && ["./", "../", "/"]
                .iter()
                .any(|start| after.starts_with(start));
        if let Some(place) = place.filter(|_| is_reference)
            && let Some((path, after)) = after.split_once(')')
        {
            let found = place.follow(path);
            expanded.push_str(found.ok_or_else(|| {
                format!("`$({path})` names no string of this patch of up to {MAX_BYTES} bytes")
            })?);
            rest = after;
        } else {
            expanded.push_str("$(");
            rest = after;
        }
    }
    Ok(expanded + rest)
}
