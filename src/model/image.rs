//! A container image's reference, taken apart as it is written.

/// A part that is not written is `None`, since its default depends on who reads it.
pub struct Image<'a> {
    pub registry: Option<&'a str>,
    pub path: &'a str,
    /// `latest` if there is neither a tag nor a digest.
    pub tag: Option<&'a str>,
    pub digest: Option<&'a str>,
}

impl<'a> Image<'a> {
    pub fn parse(image: &'a str) -> Self {
        let split = |text: &'a str, at| {
            text.split_once(at)
                .map_or((text, None), |(a, b)| (a, Some(b)))
        };
        let (name, digest) = split(image, '@');
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| matches!(c, '.' | ':' | 'A'..='Z'))
        };
        let (registry, rest) = match name.split_once('/') {
            Some((first, rest)) if is_host(first) => (Some(first), rest),
            _ => (None, name),
        };
        let (path, tag) = split(rest, ':');
        let tag = tag.or(digest.is_none().then_some("latest"));
        Self {
            registry,
            path,
            tag,
            digest,
        }
    }

    /// What the API server gives a container that names no `imagePullPolicy`.
    pub fn default_pull_policy(&self) -> &'static str {
        match self.tag {
            Some("latest") => "Always",
            _ => "IfNotPresent",
        }
    }
}
