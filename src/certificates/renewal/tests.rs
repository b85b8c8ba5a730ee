use rustls::RootCertStore;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{ServerName, UnixTime};

use super::*;
use crate::runtime::crypto;

const MINUTE: Duration = Duration::from_mins(1);
const SERVICE: &str = "podtailor.podtailor.svc";

/// The tightest settings that the flags allow.
fn policy(names: &[&str]) -> Policy {
    Policy {
        names: names.iter().map(ToString::to_string).collect(),
        overlap: MINUTE * 10,
        ca_lifetime: MINUTE * 100,
        cert_lifetime: MINUTE * 40,
    }
}

fn at_first_sight(now: OffsetDateTime) -> Situation {
    Situation {
        now,
        in_use: Vec::new(),
        published_for: Duration::ZERO,
        stored_for: Duration::ZERO,
    }
}

/// Makes every write that is due, and returns their reasons.
fn settle(policy: &Policy, data: &mut Data, mut situation: Situation) -> Vec<&'static str> {
    let mut reasons = Vec::new();
    while let Some(write) = policy.next_write(data, &situation).unwrap() {
        if write.data.contains_key(CA_KEY) {
            situation.published_for = Duration::ZERO;
        }
        situation.stored_for = Duration::ZERO;
        data.extend(write.data);
        reasons.push(write.reason);
        assert!(reasons.len() < 5, "it does not settle: {reasons:?}");
    }
    reasons
}

fn fresh(now: OffsetDateTime) -> Data {
    let mut data = Data::new();
    settle(&policy(&[SERVICE]), &mut data, at_first_sight(now));
    data
}

/// Whether a TLS client that has one Secret's bundle accepts the other's certificate.
fn accepts(trusting: &Data, serving: &Data, now: OffsetDateTime) -> bool {
    let mut roots = RootCertStore::empty();
    // rustls does not mind a root's expiry, but the API server does.
    for ca in Stored::read(trusting, now).bundle {
        roots.add(ca.der).unwrap();
    }
    let client = WebPkiServerVerifier::builder_with_provider(roots.into(), crypto());
    let pair = Pair::from_pem(value(serving, CHAIN), value(serving, KEY)).unwrap();
    let name = ServerName::try_from(SERVICE).unwrap();
    let now = UnixTime::since_unix_epoch(Duration::from_secs(now.unix_timestamp().unsigned_abs()));
    let client = client.build().unwrap();
    (client.verify_server_cert(&pair.certificate.der, &[], &name, &[], now)).is_ok()
}

#[test]
fn an_empty_secret_gets_a_certificate_that_a_client_with_a_slow_clock_accepts() {
    let now = OffsetDateTime::now_utc();
    let data = fresh(now);
    assert_eq!(
        data.keys().collect::<Vec<_>>(),
        ["ca.crt", "ca.key", "tls.crt", "tls.key"]
    );
    assert!(accepts(&data, &data, now));
    assert!(accepts(&data, &data, now - MINUTE * 59));
    assert!(!accepts(&fresh(now), &data, now));
}

#[test]
fn through_many_renewals_a_bundle_or_certificate_that_lags_by_the_overlap_still_works() {
    let policy = policy(&[SERVICE]);
    let start = OffsetDateTime::now_utc();
    let mut history = vec![fresh(start)];
    let mut reasons = Vec::new();
    for minute in 1..=250 {
        let now = start + MINUTE * minute;
        let mut data = history.last().unwrap().clone();
        let age = |key| {
            let unchanged = history.iter().rev().take_while(|old| old[key] == data[key]);
            MINUTE * u32::try_from(unchanged.count()).unwrap()
        };
        let situation = Situation {
            published_for: age(CA_KEY),
            stored_for: age(CHAIN),
            ..at_first_sight(now)
        };
        reasons.extend(settle(&policy, &mut data, situation));

        let lagging = &history[history.len().saturating_sub(10)];
        assert!(accepts(&data, &data, now), "minute {minute}");
        assert!(accepts(lagging, &data, now), "old bundle, minute {minute}");
        assert!(
            accepts(&data, lagging, now),
            "old certificate, minute {minute}"
        );
        history.push(data);
    }
    reasons.retain(|reason| reason.contains("CA"));
    let renewal = [
        "renewed the CA",
        "switched to the new CA",
        "withdrew the old CA",
    ];
    assert_eq!(reasons, renewal.repeat(3));
}

#[test]
fn a_new_ca_that_was_never_published_is_not_switched_to() {
    let (policy, start) = (policy(&[SERVICE]), OffsetDateTime::now_utc());
    let mut data = fresh(start);
    settle(&policy, &mut data, at_first_sight(start + MINUTE * 70));
    assert_eq!(read_bundle(value(&data, CA_BUNDLE)).len(), 2);

    let reasons = settle(&policy, &mut data, at_first_sight(start + MINUTE * 95));
    assert_eq!(reasons, [""; 0]);
}

#[test]
fn an_old_ca_that_expires_before_its_withdrawal_leaves_the_secret() {
    let (policy, start) = (policy(&[SERVICE]), OffsetDateTime::now_utc());
    let mut data = fresh(start);
    settle(&policy, &mut data, at_first_sight(start + MINUTE * 95));
    assert_eq!(read_bundle(value(&data, CA_BUNDLE)).len(), 2);

    let now = start + MINUTE * 101;
    settle(&policy, &mut data, at_first_sight(now));
    assert_eq!(read_bundle(value(&data, CA_BUNDLE)).len(), 1);
    assert!(accepts(&data, &data, now));
}

#[test]
fn a_secret_in_which_everything_has_expired_is_made_anew() {
    let start = OffsetDateTime::now_utc();
    let (mut data, now) = (fresh(start), start + MINUTE * 1000);
    settle(&policy(&[SERVICE]), &mut data, at_first_sight(now));
    assert!(accepts(&data, &data, now));
    assert_eq!(read_bundle(value(&data, CA_BUNDLE)).len(), 1);
}

#[test]
fn whichever_keys_are_damaged_the_certificate_being_served_stays_trusted() {
    let now = OffsetDateTime::now_utc();
    let good = fresh(now);
    for damaged_keys in 1..16 {
        for keep_bytes in [0, 150] {
            let mut data = good.clone();
            for (index, bytes) in data.values_mut().enumerate() {
                if damaged_keys >> index & 1 == 1 {
                    bytes.0.truncate(keep_bytes);
                }
            }
            let situation = Situation {
                in_use: read_bundle(value(&good, CA_BUNDLE)),
                ..at_first_sight(now)
            };
            let reasons = settle(&policy(&[SERVICE]), &mut data, situation);
            assert!(accepts(&data, &good, now), "{reasons:?}");
            assert!(accepts(&data, &data, now), "{reasons:?}");
            let lost_ca_key = damaged_keys & 0b10 != 0;
            assert_eq!(reasons.contains(&"made a CA"), lost_ca_key, "{reasons:?}");
        }
    }
}

#[test]
fn replicas_that_want_different_names_agree_after_one_write_each() {
    let now = OffsetDateTime::now_utc();
    let mut data = fresh(now);
    let replicas = [policy(&[SERVICE, "10.0.0.1"]), policy(&[SERVICE, "::1"])];
    let turns = replicas.iter().cycle().take(4);
    let writes = turns.map(|policy| settle(policy, &mut data, at_first_sight(now)).len());
    assert_eq!(writes.collect::<Vec<_>>(), [1, 1, 0, 0]);
}

/// Built without the code under test, to the format that `CONTRIBUTING.md` states.
#[test]
fn a_secret_in_the_format_of_the_first_release_is_used_as_it_is() {
    let [new_ca, old_ca] = ["new", "old"].map(|name| {
        let mut params = rcgen::CertificateParams::default();
        params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Constrained(0));
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, name);
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        rcgen::CertifiedIssuer::self_signed(params, key).unwrap()
    });
    let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let params = rcgen::CertificateParams::new([SERVICE.into()]).unwrap();
    let mut data: Data = [
        ("ca.crt", new_ca.pem() + &old_ca.pem()),
        ("ca.key", new_ca.key().serialize_pem()),
        ("tls.crt", params.signed_by(&key, &old_ca).unwrap().pem()),
        ("tls.key", key.serialize_pem()),
    ]
    .map(|(name, pem)| (name.into(), ByteString(pem.into())))
    .into();

    let (policy, now) = (policy(&[SERVICE]), OffsetDateTime::now_utc());
    assert_eq!(settle(&policy, &mut data, at_first_sight(now)), [""; 0]);

    let published = Situation {
        published_for: policy.overlap,
        ..at_first_sight(now)
    };
    assert_eq!(
        settle(&policy, &mut data, published),
        ["switched to the new CA"]
    );
    assert_eq!(
        Stored::read(&data, now).leaf.unwrap().issuer.der,
        *new_ca.der()
    );
    assert!(accepts(&data, &data, now));
}

#[test]
fn a_replica_that_is_cut_off_knows_when_its_peers_may_have_withdrawn_its_ca() {
    let (policy, start) = (
        Policy {
            ca_lifetime: MINUTE * 200,
            cert_lifetime: MINUTE * 180,
            ..policy(&[SERVICE])
        },
        OffsetDateTime::now_utc(),
    );
    let mut served = Data::new();
    settle(&policy, &mut served, at_first_sight(start));
    let trusted_until = policy.trusted_until(&Stored::read(&served, start).leaf.unwrap(), start);

    // The peers take each step as early as they may.
    let (mut shared, mut now) = (served.clone(), start);
    let (mut published, mut stored) = (start, start);
    while accepts(&shared, &served, now) {
        now += MINUTE;
        let since = |time: OffsetDateTime| (now - time).unsigned_abs();
        let situation = Situation {
            published_for: since(published),
            stored_for: since(stored),
            ..at_first_sight(now)
        };
        for reason in settle(&policy, &mut shared, situation) {
            *if reason == "renewed the CA" {
                &mut published
            } else {
                &mut stored
            } = now;
        }
    }
    assert!(
        (trusted_until..trusted_until + MINUTE * 2).contains(&now),
        "{trusted_until} {now}"
    );
}
