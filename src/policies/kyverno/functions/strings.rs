//! Functions on strings.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jmespath::Variable;
use ring::digest;
use serde_json::Value;

use super::{Call, Function, Returned};
use crate::model::digest::hex;
use crate::policies::kyverno::budget::NODE_BYTES;
use crate::policies::kyverno::images;
use crate::policies::kyverno::units::Version;
use crate::policies::kyverno::value;

pub const ALL: &[Function] = &[
    ("base64_decode", 1, base64_decode),
    ("base64_encode", 1, |call| {
        Ok(STANDARD.encode(call.string(0)?).into())
    }),
    ("compare", 2, |call| {
        Ok((call.string(0)?.cmp(call.string(1)?) as i8).into())
    }),
    ("equal_fold", 2, equal_fold),
    ("image_normalize", 1, |call| {
        Ok(images::describe(call.string(0)?, "")["reference"].take())
    }),
    ("join", 2, join),
    ("parse_json", 1, parse_json),
    ("parse_yaml", 1, parse_yaml),
    ("path_canonicalize", 1, path_canonicalize),
    ("pattern_match", 2, |call| {
        Ok(call.budget.wildcard(call.string(0)?, &call.text(1)?).into())
    }),
    ("replace", 4, |call| {
        replace(call, usize::try_from(call.integer(3)?).ok())
    }),
    ("replace_all", 3, |call| replace(call, None)),
    ("semver_compare", 2, semver_compare),
    ("sha1", 1, |call| {
        hash(call, &digest::SHA1_FOR_LEGACY_USE_ONLY)
    }),
    ("sha256", 1, |call| hash(call, &digest::SHA256)),
    ("split", 2, split),
    ("time_now", 0, |call| Ok(now(call))),
    ("time_now_utc", 0, |call| Ok(now(call))),
    ("to_boolean", 1, to_boolean),
    ("to_lower", 1, |call| {
        Ok(call.string(0)?.to_lowercase().into())
    }),
    ("to_number", 1, |call| {
        Ok(value::numeric(call.any(0)).and_then(value::number).into())
    }),
    ("to_string", 1, |call| Ok(value::text(call.any(0)).into())),
    ("to_upper", 1, |call| {
        Ok(call.string(0)?.to_uppercase().into())
    }),
    ("trim", 2, trim),
    ("trim_prefix", 2, trim_prefix),
    ("truncate", 2, truncate),
];

fn base64_decode(call: &Call<'_>) -> Returned {
    let decoded = STANDARD.decode(call.string(0)?.replace(['\r', '\n'], ""));
    let bytes = decoded.map_err(|_| call.fail("the text is not base64"))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn equal_fold(call: &Call<'_>) -> Returned {
    Ok((call.string(0)?.to_lowercase() == call.string(1)?.to_lowercase()).into())
}

fn join(call: &Call<'_>) -> Returned {
    let (separator, items) = (call.string(0)?, call.list(1)?);
    let parts: Vec<&str> = call.typed(items.iter().map(Value::as_str).collect())?;
    call.budget
        .spend(separator.len().saturating_mul(parts.len()))?;
    Ok(parts.join(separator).into())
}

fn parse_json(call: &Call<'_>) -> Returned {
    let text = call.string(0)?;
    call.budget
        .spend(text.len().saturating_mul(NODE_BYTES / 2))?;
    let parsed = Variable::from_json(text).map_err(|_| call.fail("the text is not JSON"))?;
    Ok(super::from_variable(&parsed))
}

fn parse_yaml(call: &Call<'_>) -> Returned {
    value::from_yaml(call.string(0)?).map_err(|_| call.fail("the text is not YAML"))
}

fn path_canonicalize(call: &Call<'_>) -> Returned {
    let path = call.string(0)?;
    let is_absolute = path.starts_with('/');
    let mut steps = Vec::new();
    for step in path.split('/') {
        match step {
            ".." if steps.last().is_some_and(|last| *last != "..") => drop(steps.pop()),
            ".." if is_absolute => {}
            "" | "." => {}
            _ => steps.push(step),
        }
    }
    Ok(match steps.join("/") {
        joined if is_absolute => format!("/{joined}").into(),
        joined if joined.is_empty() && !path.is_empty() => ".".into(),
        joined => joined.into(),
    })
}

fn replace(call: &Call<'_>, limit: Option<usize>) -> Returned {
    let (text, old, new) = (call.string(0)?, call.string(1)?, call.string(2)?);
    let count = text.matches(old).take(limit.unwrap_or(usize::MAX)).count();
    call.budget.spend(count.saturating_mul(new.len()))?;
    Ok(text.replacen(old, new, count).into())
}

fn semver_compare(call: &Call<'_>) -> Returned {
    // Kyverno takes what is not a version for 0.0.0.
    let version = Version::parse(call.string(0)?).unwrap_or(Version::ZERO);
    let within = version.within(call.string(1)?);
    Ok(within
        .ok_or_else(|| call.fail("the range of versions is not valid"))?
        .into())
}

fn hash(call: &Call<'_>, algorithm: &'static digest::Algorithm) -> Returned {
    Ok(hex(algorithm, call.string(0)?.as_bytes()).into())
}

fn split(call: &Call<'_>) -> Returned {
    let (text, separator) = (call.string(0)?, call.string(1)?);
    call.budget
        .spend(text.matches(separator).count() * NODE_BYTES)?;
    Ok(match separator {
        "" => text.chars().map(String::from).collect(),
        _ => text.split(separator).collect(),
    })
}

fn now(call: &Call<'_>) -> Value {
    humantime::format_rfc3339_seconds(call.now)
        .to_string()
        .into()
}

fn to_boolean(call: &Call<'_>) -> Returned {
    let answer = call.string(0)?.to_lowercase().parse::<bool>();
    Ok(answer
        .map_err(|_| call.fail("the text is neither true nor false"))?
        .into())
}

fn trim(call: &Call<'_>) -> Returned {
    let cut: HashSet<char> = call.string(1)?.chars().collect();
    Ok(call.string(0)?.trim_matches(|c| cut.contains(&c)).into())
}

fn trim_prefix(call: &Call<'_>) -> Returned {
    let text = call.string(0)?;
    Ok(text.strip_prefix(call.string(1)?).unwrap_or(text).into())
}

fn truncate(call: &Call<'_>) -> Returned {
    let length = usize::try_from(call.integer(1)?).unwrap_or(0);
    Ok(call
        .string(0)?
        .chars()
        .take(length)
        .collect::<String>()
        .into())
}
