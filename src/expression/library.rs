//! The libraries that Kubernetes and Kyverno add to CEL, for values of types that CEL lacks.
//!
//! Each function takes time in proportion to its operands, whose weight the compiler has charged.

mod address;
mod image;
mod quantity;
mod url;
mod version;

use std::{any::Any, cmp::Ordering, fmt, net::IpAddr};

use cel::common::functions::Function;
use cel::common::traits::Comparer;
use cel::common::types::{CelBool, CelInt, CelString, DYN_TYPE, Type};
use cel::common::value::{CowVal, StaticVal, Val};
use cel::{DeclarationError, Env, ExecutionError};
use ipnet::IpNet;

pub use self::quantity::{AMOUNT, AS_QUANTITY, amounts};
use super::functions::{Arguments, Returned, any, cast};
use crate::model::quantity::Quantity;

const QUANTITY: Type = Type::new_unspecified_type("quantity");
const VERSION: Type = Type::new_unspecified_type("semver");
const IP: Type = Type::new_unspecified_type("ip");
const CIDR: Type = Type::new_unspecified_type("cidr");
const URL: Type = Type::new_unspecified_type("url");
const IMAGE: Type = Type::new_unspecified_type("image");

/// A value that only these libraries can look into. In a result it is its text.
#[derive(Clone, Debug, PartialEq)]
pub enum Opaque {
    Quantity(Quantity),
    Version(semver::Version),
    Ip(IpAddr),
    Cidr(IpNet),
    Url(String),
    Image(String),
}

impl Opaque {
    /// The bytes of text that it holds.
    pub fn weight(&self) -> usize {
        match self {
            Self::Url(text) | Self::Image(text) => text.len(),
            Self::Version(version) => version.pre.len(),
            Self::Quantity(_) | Self::Ip(_) | Self::Cidr(_) => 0,
        }
    }
}

impl fmt::Display for Opaque {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Quantity(quantity) => quantity.fmt(formatter),
            Self::Version(version) => version.fmt(formatter),
            Self::Ip(address) => address.fmt(formatter),
            Self::Cidr(network) => network.fmt(formatter),
            Self::Url(text) | Self::Image(text) => text.fmt(formatter),
        }
    }
}

impl Val for Opaque {
    fn get_type(&self) -> &Type {
        static TYPES: [Type; 6] = [QUANTITY, VERSION, IP, CIDR, URL, IMAGE];
        &TYPES[match self {
            Self::Quantity(_) => 0,
            Self::Version(_) => 1,
            Self::Ip(_) => 2,
            Self::Cidr(_) => 3,
            Self::Url(_) => 4,
            Self::Image(_) => 5,
        }]
    }

    fn cel_type() -> &'static Type {
        static ANY: Type = DYN_TYPE;
        &ANY
    }

    fn equals(&self, other: &dyn Val) -> bool {
        other.downcast_ref() == Some(self)
    }

    fn as_comparer(&self) -> Option<&dyn Comparer> {
        Some(self)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Opaque {}

impl Comparer for Opaque {
    fn compare(&self, other: &dyn Val) -> Result<Ordering, ExecutionError> {
        if let (Self::Quantity(own), Some(other)) = (self, quantity::meant(other)) {
            return Ok(own.cmp(&other));
        }
        let types = [self.get_type(), other.get_type()].map(|it| it.name().to_owned());
        Err(ExecutionError::no_such_overload("compareTo", types.into()))
    }
}

/// A name, and how many arguments it takes besides a receiver.
type Table<'a> = &'a [(&'a str, usize, Function)];

pub fn declare(env: &mut Env) -> Result<(), DeclarationError> {
    for functions in [
        address::FUNCTIONS,
        image::FUNCTIONS,
        quantity::FUNCTIONS,
        url::FUNCTIONS,
        version::FUNCTIONS,
    ] {
        for (name, arguments, function) in functions {
            env.add_overload(name, &arguments.to_string(), any(*arguments), *function)?;
        }
    }
    for (receiver, methods) in [
        (QUANTITY, quantity::METHODS),
        (QUANTITY, COMPARISONS),
        (VERSION, version::METHODS),
        (VERSION, COMPARISONS),
        (IP, address::IP_METHODS),
        (CIDR, address::CIDR_METHODS),
        (URL, url::METHODS),
        (IMAGE, image::METHODS),
    ] {
        for (name, arguments, method) in methods {
            env.add_member_overload(
                name,
                receiver.name(),
                receiver.to_owned(),
                any(*arguments),
                *method,
            )?;
        }
    }
    for of in [QUANTITY, VERSION, IP, CIDR, URL, IMAGE] {
        env.add_overload("string", of.name(), vec![of.to_owned()], |arguments| {
            Ok(string(opaque(&arguments, 0)?.to_string()))
        })?;
    }
    Ok(())
}

const COMPARISONS: Table<'_> = &[
    ("compareTo", 1, |pair| {
        Ok(integer(compare("compareTo", &pair)? as i64))
    }),
    ("isGreaterThan", 1, |pair| {
        Ok(boolean(compare("isGreaterThan", &pair)?.is_gt()))
    }),
    ("isLessThan", 1, |pair| {
        Ok(boolean(compare("isLessThan", &pair)?.is_lt()))
    }),
];

fn compare(function: &str, pair: &Arguments<'_, '_>) -> Result<Ordering, ExecutionError> {
    match (opaque(pair, 0), opaque(pair, 1)) {
        (Ok(Opaque::Quantity(a)), Ok(Opaque::Quantity(b))) => Ok(a.cmp(b)),
        (Ok(Opaque::Version(a)), Ok(Opaque::Version(b))) => Ok(a.cmp(b)),
        _ => Err(mismatch(function, pair)),
    }
}

fn mismatch(function: &str, arguments: &Arguments<'_, '_>) -> ExecutionError {
    let types = arguments
        .iter()
        .map(|argument| argument.get_type().name().to_owned());
    ExecutionError::no_such_overload(function, types.collect())
}

fn opaque<'a>(
    arguments: &'a Arguments<'_, '_>,
    position: usize,
) -> Result<&'a Opaque, ExecutionError> {
    cast(&*arguments[position])
}

fn text<'a>(arguments: &'a Arguments<'_, '_>, position: usize) -> Result<&'a str, ExecutionError> {
    cast(&*arguments[position]).map(CelString::inner)
}

/// What `function` parsed, or its failure.
fn parsed<'b, 'v>(function: &str, value: Option<Opaque>) -> Returned<'b, 'v> {
    value
        .map(CowVal::owned)
        .ok_or_else(|| super::functions::failure(function))
}

fn boolean<'b, 'v>(value: bool) -> CowVal<'b, 'v> {
    CowVal::owned(CelBool::from(value))
}

fn integer<'b, 'v>(value: i64) -> CowVal<'b, 'v> {
    CowVal::owned(CelInt::from(value))
}

fn string<'b, 'v>(value: impl Into<String>) -> CowVal<'b, 'v> {
    CowVal::owned(CelString::from(value.into()))
}
