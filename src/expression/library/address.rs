//! `ip('10.0.0.1')` and `cidr('10.0.0.0/8')`

use std::net::IpAddr;

use cel::ExecutionError;
use cel::common::value::CowVal;
use ipnet::IpNet;

use super::{Opaque, Table, boolean, integer, opaque, parsed, text};
use crate::expression::functions::{Arguments, Returned, failure};

pub const FUNCTIONS: Table<'_> = &[
    ("ip", 1, |arguments| {
        parsed("ip", parse_ip(text(&arguments, 0)?).map(Opaque::Ip))
    }),
    ("isIP", 1, |arguments| {
        Ok(boolean(parse_ip(text(&arguments, 0)?).is_some()))
    }),
    ("ip.isCanonical", 1, |arguments| {
        Ok(boolean(
            ip(&arguments, 0)?.to_string() == text(&arguments, 0)?,
        ))
    }),
    ("cidr", 1, |arguments| {
        parsed("cidr", parse_cidr(text(&arguments, 0)?).map(Opaque::Cidr))
    }),
    ("isCIDR", 1, |arguments| {
        Ok(boolean(parse_cidr(text(&arguments, 0)?).is_some()))
    }),
];

pub const IP_METHODS: Table<'_> = &[
    ("family", 0, |arguments| {
        Ok(integer(if ip(&arguments, 0)?.is_ipv4() { 4 } else { 6 }))
    }),
    ("isUnspecified", 0, |arguments| {
        test(&arguments, |address| address.is_unspecified())
    }),
    ("isLoopback", 0, |arguments| {
        test(&arguments, |address| address.is_loopback())
    }),
    ("isLinkLocalUnicast", 0, |arguments| {
        test(&arguments, is_link_local_unicast)
    }),
    ("isLinkLocalMulticast", 0, |arguments| {
        test(&arguments, is_link_local_multicast)
    }),
    ("isGlobalUnicast", 0, |arguments| {
        test(&arguments, is_global_unicast)
    }),
];

pub const CIDR_METHODS: Table<'_> = &[
    ("containsIP", 1, |pair| {
        Ok(boolean(cidr(&pair, 0)?.contains(&ip(&pair, 1)?)))
    }),
    ("containsCIDR", 1, |pair| {
        Ok(boolean(cidr(&pair, 0)?.contains(&cidr(&pair, 1)?)))
    }),
    ("ip", 0, |arguments| {
        Ok(CowVal::owned(Opaque::Ip(cidr(&arguments, 0)?.addr())))
    }),
    ("masked", 0, |arguments| {
        Ok(CowVal::owned(Opaque::Cidr(cidr(&arguments, 0)?.trunc())))
    }),
    ("prefixLength", 0, |arguments| {
        Ok(integer(cidr(&arguments, 0)?.prefix_len().into()))
    }),
];

/// Kubernetes refuses an IPv4 address that is written as an IPv6 one.
fn parse_ip(text: &str) -> Option<IpAddr> {
    text.parse()
        .ok()
        .filter(|address: &IpAddr| address.to_canonical() == *address)
}

fn parse_cidr(text: &str) -> Option<IpNet> {
    let (address, length) = text.split_once('/')?;
    let bits = length
        .parse::<u8>()
        .ok()
        .filter(|bits| bits.to_string() == length)?;
    IpNet::new(parse_ip(address)?, bits).ok()
}

/// An address, or its text.
fn ip(arguments: &Arguments<'_, '_>, position: usize) -> Result<IpAddr, ExecutionError> {
    match opaque(arguments, position) {
        Ok(Opaque::Ip(address)) => Ok(*address),
        _ => parse_ip(text(arguments, position)?).ok_or_else(|| failure("ip")),
    }
}

/// A network, or its text.
fn cidr(arguments: &Arguments<'_, '_>, position: usize) -> Result<IpNet, ExecutionError> {
    match opaque(arguments, position) {
        Ok(Opaque::Cidr(network)) => Ok(*network),
        _ => parse_cidr(text(arguments, position)?).ok_or_else(|| failure("cidr")),
    }
}

fn test<'b, 'v>(arguments: &Arguments<'b, 'v>, holds: fn(IpAddr) -> bool) -> Returned<'b, 'v> {
    Ok(boolean(holds(ip(arguments, 0)?)))
}

fn is_link_local_unicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    }
}

fn is_link_local_multicast(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => address.octets().starts_with(&[224, 0, 0]),
        IpAddr::V6(address) => address.segments()[0] & 0xff0f == 0xff02,
    }
}

/// As in Go, private addresses count.
fn is_global_unicast(address: IpAddr) -> bool {
    let is_broadcast = matches!(address, IpAddr::V4(address) if address.is_broadcast());
    !(is_broadcast
        || address.is_unspecified()
        || address.is_loopback()
        || address.is_multicast()
        || is_link_local_unicast(address))
}
