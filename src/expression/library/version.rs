//! `semver('1.2.3')`

use cel::ExecutionError;
use cel::common::types::CelBool;
use semver::{BuildMetadata, Version};

use super::{Opaque, Table, boolean, integer, mismatch, opaque, parsed, text};
use crate::expression::functions::{Arguments, Returned, cast, failure};

pub const FUNCTIONS: Table<'_> = &[
    ("semver", 1, |arguments| {
        parsed("semver", parse(&arguments)?)
    }),
    ("semver", 2, |arguments| {
        parsed("semver", parse(&arguments)?)
    }),
    ("isSemver", 1, |arguments| {
        Ok(boolean(parse(&arguments)?.is_some()))
    }),
    ("isSemver", 2, |arguments| {
        Ok(boolean(parse(&arguments)?.is_some()))
    }),
];

pub const METHODS: Table<'_> = &[
    ("major", 0, |arguments| {
        part("major", &arguments, |version| version.major)
    }),
    ("minor", 0, |arguments| {
        part("minor", &arguments, |version| version.minor)
    }),
    ("patch", 0, |arguments| {
        part("patch", &arguments, |version| version.patch)
    }),
];

/// A second argument of `true` allows a leading `v`, leading zeros and missing numbers.
fn parse(arguments: &Arguments<'_, '_>) -> Result<Option<Opaque>, ExecutionError> {
    let text = text(arguments, 0)?;
    let lenient = arguments
        .get(1)
        .map(|flag| cast::<CelBool>(&**flag))
        .transpose()?;
    let version = match lenient {
        Some(lenient) if *lenient.inner() => normalized(text).and_then(|text| text.parse().ok()),
        _ => text.parse().ok(),
    };
    // Build metadata counts in no comparison.
    Ok(version.map(|version| {
        Opaque::Version(Version {
            build: BuildMetadata::EMPTY,
            ..version
        })
    }))
}

fn normalized(text: &str) -> Option<String> {
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let numbers: Vec<u64> = numbers
        .splitn(3, '.')
        .map(|number| number.parse().ok())
        .collect::<Option<_>>()?;
    let number = |position: usize| numbers.get(position).copied().unwrap_or_default();
    (numbers.len() == 3 || rest.is_empty())
        .then(|| format!("{}.{}.{}{rest}", number(0), number(1), number(2)))
}

fn part<'b, 'v>(
    function: &str,
    arguments: &Arguments<'b, 'v>,
    pick: fn(&Version) -> u64,
) -> Returned<'b, 'v> {
    let Opaque::Version(version) = opaque(arguments, 0)? else {
        return Err(mismatch(function, arguments));
    };
    i64::try_from(pick(version))
        .map(integer)
        .map_err(|_| failure(function))
}
