//! Does a replica lead, and can the cluster do what the controllers ask of it?

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::jiff::Timestamp;

use super::{Error, get, installation::Installation, report::Finding, settings::Settings};
use crate::features::headroom;

/// The leader renews its Lease every 2 s.
const TWO_RENEWALS: Duration = Duration::from_secs(5);

pub async fn check(found: &Installation, settings: &Settings) -> Result<Vec<Finding>, Error> {
    let mut findings = vec![leader(found, &settings.lease).await?];
    if settings.switches.has(&headroom::FEATURE) {
        findings.push(resizing(found).await?);
    }
    Ok(findings)
}

async fn leader(found: &Installation, name: &str) -> Result<Finding, Error> {
    let read = async || {
        let lease = get(found.own::<Lease>(), name).await?;
        Ok(lease.map(|it| it.spec.unwrap_or_default()))
    };
    let first = read().await?;
    let mut lease = first.clone();
    let mut is_renewed = first.as_ref().is_some_and(is_fresh);
    if !is_renewed {
        // An election may be under way, or this machine's clock may be wrong.
        tokio::time::sleep(TWO_RENEWALS).await;
        lease = read().await?;
        is_renewed = lease != first;
    }

    let title = format!("the Lease {}/{name}", found.namespace);
    let cause = match lease.as_ref().map(holder) {
        Some(Some(pod)) if is_renewed => return Ok(Finding::pass(format!("{pod} is the leader"))),
        Some(Some(pod)) => format!("{pod} has stopped renewing {title}"),
        Some(None) => format!("no replica holds {title}"),
        None => format!("{title} does not exist"),
    };
    Ok(Finding::failure(
        format!("there is no leader, so no controller runs: {cause}"),
        format!(
            "A ready replica creates the Lease and takes it, if it has the permissions.\n{}",
            found.read_the_log()
        ),
    ))
}

/// The pod's name, without the number that tells its restarts apart.
fn holder(lease: &LeaseSpec) -> Option<&str> {
    let identity = lease.holder_identity.as_deref()?;
    identity.split('_').next().filter(|pod| !pod.is_empty())
}

fn is_fresh(lease: &LeaseSpec) -> bool {
    let age = (lease.renew_time.as_ref()).map(|it| Timestamp::now().duration_since(it.0));
    holder(lease).is_some() && age.is_some_and(|age| age.unsigned_abs() < TWO_RENEWALS)
}

async fn resizing(found: &Installation) -> Result<Finding, Error> {
    let served = found.client.list_core_api_resources("v1").await;
    let served = served.map_err(Error::during("list the API's resources"))?;
    let can_resize = served.resources.iter().any(|it| it.name == "pods/resize");
    Ok(if can_resize {
        Finding::pass("the cluster can resize pods, as headroom does with placeholders")
    } else {
        Finding::warning(
            "the cluster cannot resize pods, so headroom reserves each runner's CPU and memory \
             twice until its job starts",
            "Use Kubernetes 1.33 or later, with the feature gate InPlacePodVerticalScaling on.",
        )
    })
}
