//! What the Secret should hold next. No I/O, and no clock of its own.
//!
//! A CA is renewed in three writes, which any replica may make:
//!
//! | Write | When | `ca.crt` | `ca.key` | `tls.crt` signed by |
//! |---|---|---|---|---|
//! | New CA | a third of the old one's life is left | new, old | new | old |
//! | Switch | the new one has been published for the overlap | new, old | new | new |
//! | Withdrawal | two overlaps later | new | new | new |
//!
//! These four keys are stored data: later releases must go on reading them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use k8s_openapi::ByteString;
use time::OffsetDateTime;

use super::issuing::{self, Authority};
use super::serving::Pair;
use super::x509::{Certificate, read_bundle, write_bundle};

const CA_BUNDLE: &str = "ca.crt";
const CA_KEY: &str = "ca.key";
const CHAIN: &str = "tls.crt";
const KEY: &str = "tls.key";

pub type Data = BTreeMap<String, ByteString>;

pub struct Policy {
    pub names: BTreeSet<String>,
    pub overlap: Duration,
    pub ca_lifetime: Duration,
    pub cert_lifetime: Duration,
}

/// What one replica knows besides the Secret. It measures the durations itself, so another host's
/// clock cannot shorten them, and a restart can only lengthen them.
pub struct Situation {
    pub now: OffsetDateTime,
    /// The CAs that the API server trusts, or that this replica needs it to.
    pub in_use: Vec<Certificate>,
    /// How long the CA of `ca.key` has been published.
    pub published_for: Duration,
    /// How long `tls.crt` has been in the Secret.
    pub stored_for: Duration,
}

/// The usable parts of a Secret. What is damaged or expired reads as absent.
pub struct Stored {
    pub bundle: Vec<Certificate>,
    pub authority: Option<Authority>,
    pub leaf: Option<Leaf>,
}

#[derive(Clone)]
pub struct Leaf {
    pub pair: Pair,
    pub issuer: Certificate,
}

/// New values for some of the Secret's keys.
pub struct Write {
    pub reason: &'static str,
    pub data: Data,
}

impl Stored {
    pub fn read(data: &Data, now: OffsetDateTime) -> Self {
        let mut bundle = read_bundle(value(data, CA_BUNDLE));
        bundle.retain(|ca| ca.expires > now);
        let leaf = Pair::from_pem(value(data, CHAIN), value(data, KEY))
            .ok()
            .filter(|pair| pair.certificate.expires > now)
            .and_then(|pair| {
                let issuer = bundle.iter().find(|ca| pair.certificate.is_signed_by(ca));
                let issuer = issuer?.clone();
                Some(Leaf { pair, issuer })
            });
        Self {
            authority: Authority::find(value(data, CA_KEY), &bundle),
            bundle,
            leaf,
        }
    }
}

impl Policy {
    /// The one write that is due, if any. Ask again after making it.
    pub fn next_write(
        &self,
        data: &Data,
        situation: &Situation,
    ) -> Result<Option<Write>, issuing::Error> {
        let now = situation.now;
        let stored = Stored::read(data, now);
        let write = |reason, data| Ok(Some(Write { reason, data }));
        let is_due =
            |certificate: &Certificate, lifetime| now + lifetime / 3 >= certificate.expires;

        let Some(authority) = &stored.authority else {
            let known = with_those_in_use(&stored.bundle, situation);
            return if Authority::find(value(data, CA_KEY), &known).is_some() {
                write("restored the CA's certificate", bundle(&known))
            } else {
                write("made a CA", self.new_authority(&known, now)?)
            };
        };
        // In the Secret too, or replicas whose clocks differ would publish different bundles.
        if read_bundle(value(data, CA_BUNDLE)) != stored.bundle {
            return write("withdrew an expired CA", bundle(&stored.bundle));
        }
        let Some(Leaf { pair, issuer }) = &stored.leaf else {
            let data = self.new_leaf(authority, &self.names, now)?;
            return write("made a serving certificate", data);
        };
        if !self.names.is_subset(&pair.certificate.names) {
            // Keeps the names that are there, or replicas with different flags would take turns.
            let names = &self.names | &pair.certificate.names;
            let data = self.new_leaf(authority, &names, now)?;
            return write("added names to the serving certificate", data);
        }

        let overlapped = situation.published_for >= self.overlap;
        if *issuer != authority.certificate {
            if !overlapped {
                return Ok(None);
            }
            let data = self.new_leaf(authority, &self.names, now)?;
            return write("switched to the new CA", data);
        }
        // Before the CA, so that the serving certificate outlives the overlap that follows.
        if is_due(&pair.certificate, self.cert_lifetime) {
            let data = self.new_leaf(authority, &self.names, now)?;
            return write("renewed the serving certificate", data);
        }
        if is_due(&authority.certificate, self.ca_lifetime) {
            return write("renewed the CA", self.new_authority(&stored.bundle, now)?);
        }
        // A replica may take one overlap to follow the switch. The second is the margin.
        if stored.bundle.len() > 1 && overlapped && situation.stored_for >= self.overlap * 2 {
            return write("withdrew the old CA", bundle(std::slice::from_ref(issuer)));
        }
        Ok(None)
    }

    /// Until when `leaf`, whose CA is published `now`, is sure to be trusted. A replica that is cut
    /// off cannot see its peers replace that CA, but it knows when they will.
    pub fn trusted_until(&self, leaf: &Leaf, now: OffsetDateTime) -> OffsetDateTime {
        let withdrawal = leaf.issuer.expires - self.ca_lifetime / 3 + self.overlap * 3;
        let expiry = leaf.pair.certificate.expires.min(leaf.issuer.expires);
        withdrawal.max(now + self.overlap).min(expiry)
    }

    fn new_authority(
        &self,
        others: &[Certificate],
        now: OffsetDateTime,
    ) -> Result<Data, issuing::Error> {
        let authority = Authority::generate(now, self.ca_lifetime)?;
        let key = authority.key_pem();
        let mut data = bundle(&[&[authority.certificate], others].concat());
        data.insert(CA_KEY.into(), ByteString(key.into()));
        Ok(data)
    }

    fn new_leaf(
        &self,
        authority: &Authority,
        names: &BTreeSet<String>,
        now: OffsetDateTime,
    ) -> Result<Data, issuing::Error> {
        let issued = authority.issue(names, now, self.cert_lifetime)?;
        Ok([(CHAIN, issued.chain), (KEY, issued.key)]
            .map(|(key, pem)| (key.into(), ByteString(pem.into())))
            .into())
    }
}

/// When the Secret has lost its CA, running replicas still serve from it. So it stays published.
fn with_those_in_use(bundle: &[Certificate], situation: &Situation) -> Vec<Certificate> {
    let mut known = bundle.to_vec();
    for ca in &situation.in_use {
        if ca.expires > situation.now && !known.contains(ca) {
            known.push(ca.clone());
        }
    }
    known
}

fn bundle(certificates: &[Certificate]) -> Data {
    [(CA_BUNDLE.into(), ByteString(write_bundle(certificates)))].into()
}

fn value<'a>(data: &'a Data, key: &str) -> &'a [u8] {
    data.get(key).map_or(&[], |bytes| &bytes.0)
}

#[cfg(test)]
mod tests;
