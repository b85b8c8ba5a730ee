//! `image('ghcr.io/acme/tool:1')`, as Kyverno takes it apart.

use super::{Opaque, Table, boolean, opaque, parsed, string, text};
use crate::expression::functions::{Arguments, Returned, failure};
use crate::model::image::Image;

const DOCKER_HUB: &str = "index.docker.io";

pub const FUNCTIONS: Table<'_> = &[
    ("image", 1, |arguments| image(&arguments)),
    ("parseImageReference", 1, |arguments| image(&arguments)),
    ("isImage", 1, |arguments| {
        Ok(boolean(Parts::of(text(&arguments, 0)?).is_some()))
    }),
];

pub const METHODS: Table<'_> = &[
    ("registry", 0, |image| {
        with_parts(&image, |parts| Ok(string(parts.registry)))
    }),
    ("repository", 0, |image| {
        with_parts(&image, |parts| Ok(string(parts.repository)))
    }),
    ("tag", 0, |image| {
        with_parts(&image, |parts| Ok(string(parts.tag)))
    }),
    ("digest", 0, |image| {
        with_parts(&image, |parts| Ok(string(parts.digest)))
    }),
    ("identifier", 0, |image| {
        with_parts(&image, |parts| {
            Ok(string([parts.tag, parts.digest].concat()))
        })
    }),
    ("containsDigest", 0, |image| {
        with_parts(&image, |parts| Ok(boolean(!parts.digest.is_empty())))
    }),
];

/// Exactly one of `tag` and `digest` is empty.
struct Parts<'a> {
    registry: &'a str,
    repository: String,
    tag: &'a str,
    digest: &'a str,
}

impl<'a> Parts<'a> {
    fn of(image: &'a str) -> Option<Self> {
        let Image {
            registry,
            path,
            tag,
            digest,
        } = Image::parse(image);
        let registry = registry
            .filter(|host| *host != "docker.io")
            .unwrap_or(DOCKER_HUB);
        let is_made_of = |text: &str, symbols: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
        };
        let is_sha256 =
            |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_valid = is_made_of(registry, ".-_:[]")
            && (registry == "localhost" || registry.contains(['.', ':']))
            && is_made_of(path, "._-/")
            && !path.contains(|c: char| c.is_ascii_uppercase())
            && tag.is_none_or(|tag| is_made_of(tag, "._-"))
            && digest.is_none_or(|digest| digest.strip_prefix("sha256:").is_some_and(is_sha256));
        let prefix = if registry == DOCKER_HUB && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        is_valid.then(|| Self {
            registry,
            repository: format!("{prefix}{path}"),
            tag: tag.filter(|_| digest.is_none()).unwrap_or_default(),
            digest: digest.unwrap_or_default(),
        })
    }
}

fn image<'b, 'v>(arguments: &Arguments<'b, 'v>) -> Returned<'b, 'v> {
    let text = text(arguments, 0)?;
    parsed(
        "image",
        Parts::of(text).map(|_| Opaque::Image(text.to_owned())),
    )
}

fn with_parts<'b, 'v>(
    image: &Arguments<'b, 'v>,
    pick: fn(Parts<'_>) -> Returned<'b, 'v>,
) -> Returned<'b, 'v> {
    let text = opaque(image, 0)?.to_string();
    pick(Parts::of(&text).ok_or_else(|| failure("image"))?)
}
