//! The `images` variable: each container's image, taken apart.

use serde_json::{Map, Value};

use super::value;

/// Kyverno's default. Unlike a container runtime, it adds no `library/`.
const DEFAULT_REGISTRY: &str = "docker.io";

pub struct Image<'a> {
    registry: &'a str,
    path: &'a str,
    tag: &'a str,
    digest: &'a str,
}

impl<'a> Image<'a> {
    pub fn parse(image: &'a str) -> Self {
        let (name, digest) = image.split_once('@').unwrap_or((image, ""));
        let is_host = |first: &str| {
            first == "localhost" || first.contains(|c: char| matches!(c, '.' | ':' | 'A'..='Z'))
        };
        let (registry, rest) = name
            .split_once('/')
            .filter(|(first, _)| is_host(first))
            .unwrap_or((DEFAULT_REGISTRY, name));
        let default_tag = if digest.is_empty() { "latest" } else { "" };
        let (path, tag) = rest.split_once(':').unwrap_or((rest, default_tag));
        Self {
            registry,
            path,
            tag,
            digest,
        }
    }

    pub fn reference(&self) -> String {
        match self.digest {
            "" => self.reference_with_tag(),
            digest => format!("{}/{}@{digest}", self.registry, self.path),
        }
    }

    fn reference_with_tag(&self) -> String {
        format!("{}/{}:{}", self.registry, self.path, self.tag)
    }

    fn describe(&self, pointer: &str) -> Value {
        [
            ("registry", self.registry),
            ("path", self.path),
            ("name", self.path.rsplit('/').next().unwrap_or_default()),
            ("tag", self.tag),
            ("digest", self.digest),
            ("reference", &self.reference()),
            ("referenceWithTag", &self.reference_with_tag()),
            ("jsonPointer", pointer),
        ]
        .into_iter()
        .filter(|(_, text)| !text.is_empty())
        .collect()
    }
}

pub fn of_pod(pod: &Value) -> Value {
    let mut lists = Map::new();
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        let containers = value::items(&pod["spec"][list]).iter().enumerate();
        let images: Map<_, _> = containers
            .filter_map(|(index, container)| {
                let image = Image::parse(container["image"].as_str()?);
                let described = image.describe(&format!("/spec/{list}/{index}/image"));
                Some((container["name"].as_str()?.to_owned(), described))
            })
            .collect();
        if !images.is_empty() {
            lists.insert(list.to_owned(), images.into());
        }
    }
    lists.into()
}
