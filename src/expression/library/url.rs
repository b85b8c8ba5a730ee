//! `url('https://example.com:80/path?a=b')`
//!
//! Kubernetes gives each part as it is written. The `url` crate would drop a default port, and
//! lower the host's case.

use std::collections::{BTreeMap, HashMap};

use cel::common::types::{CelMap, CelMapKey};
use cel::common::value::CowVal;

use super::{Opaque, Table, boolean, opaque, parsed, string, text};
use crate::expression::functions::{Arguments, Returned, failure};
use crate::expression::{budget, json};

pub const FUNCTIONS: Table<'_> = &[
    ("url", 1, |arguments| {
        let text = text(&arguments, 0)?;
        parsed("url", Parts::of(text).map(|_| Opaque::Url(text.to_owned())))
    }),
    ("isURL", 1, |arguments| {
        Ok(boolean(Parts::of(text(&arguments, 0)?).is_some()))
    }),
];

pub const METHODS: Table<'_> = &[
    ("getScheme", 0, |url| {
        with_parts(&url, |parts| Ok(string(parts.scheme.to_ascii_lowercase())))
    }),
    ("getHost", 0, |url| {
        with_parts(&url, |parts| Ok(string(parts.host)))
    }),
    ("getHostname", 0, |url| {
        with_parts(&url, |parts| {
            Ok(string(parts.hostname.trim_matches(['[', ']'])))
        })
    }),
    ("getPort", 0, |url| {
        with_parts(&url, |parts| Ok(string(parts.port)))
    }),
    ("getEscapedPath", 0, |url| {
        with_parts(&url, |parts| Ok(string(escaped(parts.path))))
    }),
    ("getQuery", 0, |url| {
        with_parts(&url, |parts| query(parts.query))
    }),
];

#[derive(Default)]
struct Parts<'a> {
    scheme: &'a str,
    host: &'a str,
    hostname: &'a str,
    port: &'a str,
    path: &'a str,
    query: &'a str,
}

impl<'a> Parts<'a> {
    /// Of an absolute URL or an absolute path.
    fn of(url: &'a str) -> Option<Self> {
        let split = |text: &'a str, mark| text.split_once(mark).unwrap_or((text, ""));
        let (rest, query) = split(split(url, '#').0, '?');
        let mut parts = Self {
            path: rest,
            query,
            ..Self::default()
        };
        if !rest.starts_with('/') {
            (parts.scheme, parts.path) = rest.split_once(':')?;
            let in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
            if !parts.scheme.starts_with(|c: char| c.is_ascii_alphabetic())
                || !parts.scheme.chars().all(in_scheme)
            {
                return None;
            }
        }
        if let Some(rest) = parts.path.strip_prefix("//") {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            parts.path = path;
            parts.host = authority.rsplit('@').next()?;
            let with_port = parts
                .host
                .rsplit_once(':')
                .filter(|_| !parts.host.ends_with(']'));
            (parts.hostname, parts.port) = with_port.unwrap_or((parts.host, ""));
        } else if !parts.path.starts_with('/') {
            parts.path = "";
        }
        let is_escape = |rest: &str| {
            rest.get(..2)
                .is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        };
        let is_valid = !url.contains(|c: char| c.is_ascii_control())
            && !parts.host.contains([' ', '\\', '^', '`', '{', '|', '}'])
            && parts.port.bytes().all(|byte| byte.is_ascii_digit())
            && parts.path.split('%').skip(1).all(is_escape);
        is_valid.then_some(parts)
    }
}

fn with_parts<'b, 'v>(
    url: &Arguments<'b, 'v>,
    pick: fn(Parts<'_>) -> Returned<'b, 'v>,
) -> Returned<'b, 'v> {
    let text = opaque(url, 0)?.to_string();
    pick(Parts::of(&text).ok_or_else(|| failure("url"))?)
}

fn escaped(path: &str) -> String {
    let byte = |byte: u8| match byte {
        b'"' | b'<' | b'>' | b'\\' | b'^' | b'`' | b'{' | b'|' | b'}' | ..=b' ' | 0x7f.. => {
            format!("%{byte:02X}")
        }
        _ => char::from(byte).to_string(),
    };
    path.bytes().map(byte).collect()
}

fn query<'b, 'v>(query: &str) -> Returned<'b, 'v> {
    budget::charge(3 * budget::UNIT * query.matches('&').count())?;
    let mut values = BTreeMap::<_, Vec<_>>::new();
    for (key, value) in ::url::form_urlencoded::parse(query.as_bytes()) {
        values
            .entry(key.into_owned())
            .or_default()
            .push(string(value).into_owned());
    }
    let entries = values
        .into_iter()
        .map(|(key, values)| (CelMapKey::from(key), json::list(values.into_iter())));
    Ok(CowVal::owned(CelMap::from(
        entries.collect::<HashMap<_, _>>(),
    )))
}
