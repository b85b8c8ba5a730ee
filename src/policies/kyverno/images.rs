//! The `images` variable: each container's image, taken apart.

use serde_json::{Map, Value};

use crate::model::image::Image;
use crate::text::json::Json;

/// Kyverno's default. Unlike a container runtime, it adds no `library/`.
const DEFAULT_REGISTRY: &str = "docker.io";

pub fn describe(image: &str, pointer: &str) -> Value {
    let image = Image::parse(image);
    let (registry, path) = (image.registry.unwrap_or(DEFAULT_REGISTRY), image.path);
    let tag = image.tag.unwrap_or_default();
    let with_tag = format!("{registry}/{path}:{tag}");
    let with_digest = (image.digest).map(|digest| format!("{registry}/{path}@{digest}"));
    [
        ("registry", registry),
        ("path", path),
        ("name", path.rsplit('/').next().unwrap_or_default()),
        ("tag", tag),
        ("digest", image.digest.unwrap_or_default()),
        ("reference", with_digest.as_ref().unwrap_or(&with_tag)),
        ("referenceWithTag", &with_tag),
        ("jsonPointer", pointer),
    ]
    .into_iter()
    .filter(|(_, text)| !text.is_empty())
    .collect()
}

pub fn of_pod(pod: &Value) -> Value {
    let mut lists = Map::new();
    for list in ["initContainers", "containers", "ephemeralContainers"] {
        let containers = pod["spec"][list].items().iter().enumerate();
        let images: Map<_, _> = containers
            .filter_map(|(index, container)| {
                let image = container["image"].as_str()?;
                let described = describe(image, &format!("/spec/{list}/{index}/image"));
                Some((container["name"].as_str()?.to_owned(), described))
            })
            .collect();
        if !images.is_empty() {
            lists.insert(list.to_owned(), images.into());
        }
    }
    lists.into()
}
