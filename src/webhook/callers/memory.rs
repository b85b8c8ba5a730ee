//! The pods of jobs as the watches show them, and the verdicts on the addresses that have called.

use std::{collections::HashMap, net::IpAddr, sync::Arc, time::Duration};

use ipnet::IpNet;
use tokio::time::Instant;

use super::{
    inquiry::{Finding, Search},
    pod::{JobPod, Pod},
};

/// The hooks delete a pod with no grace period, so it is gone from the API before the kubelet has
/// begun to stop it. Its addresses count as its own for this long, and then for its grace period.
const TIME_TO_STOP: Duration = Duration::from_mins(2);
const LONGEST_GRACE_PERIOD: Duration = Duration::from_hours(1);
/// No address passes from one pod to a running container of another this fast.
const FRESH: Duration = Duration::from_secs(2);
/// Bounds the harm of a watch that is behind, and does not know it.
const RECHECK_AFTER: Duration = Duration::from_mins(1);
const FORGET_AFTER: Duration = Duration::from_hours(1);
/// A job that calls without pause gets one inquiry in this time.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Memory {
    /// By uid, since a pod that was made again has its old name.
    jobs: HashMap<String, Job>,
    verdicts: HashMap<IpAddr, Verdict>,
}

struct Job {
    pod: Arc<JobPod>,
    /// For a pod that was deleted: until when it may still run.
    until: Option<Instant>,
}

struct Verdict {
    owner: Owner,
    reached: Instant,
    used: Instant,
}

#[derive(PartialEq)]
enum Owner {
    /// A node, or something outside the pod network.
    Host,
    /// A pod that is no job's, such as a tunnel. A job's pod may get its address after it.
    OtherPod {
        node: String,
    },
    /// The API server did not say, and the watches show no job there.
    Unknown,
    Job,
}

impl Memory {
    /// Takes in a change that a watch has delivered.
    pub fn note(&mut self, before: Option<Arc<JobPod>>, after: Option<Arc<JobPod>>) {
        let is_gone = |old: &Arc<JobPod>| after.as_ref().is_none_or(|new| new.0.uid != old.0.uid);
        if let Some(pod) = before.filter(is_gone) {
            let now = Instant::now();
            self.jobs.retain(|_, job| job.may_run(now));
            let until = now + TIME_TO_STOP + pod.0.grace_period.min(LONGEST_GRACE_PERIOD);
            self.keep(pod, Some(until));
        }
        if let Some(pod) = after {
            self.keep(pod, None);
        }
    }

    fn keep(&mut self, pod: Arc<JobPod>, until: Option<Instant>) {
        if pod.0.is_finished {
            self.jobs.remove(&pod.0.uid);
            return;
        }
        for address in &pod.0.addresses {
            self.verdicts.remove(address);
        }
        self.jobs.insert(pod.0.uid.clone(), Job { pod, until });
    }

    /// Those that were deleted, and may still run, are among them.
    fn job_pods(&self) -> impl Iterator<Item = &Pod> {
        let now = Instant::now();
        let jobs = self.jobs.values().filter(move |job| job.may_run(now));
        jobs.map(|job| &job.pod.0)
    }

    pub fn job_at(&self, address: IpAddr) -> Option<&Pod> {
        self.job_pods().find(|pod| pod.has(address))
    }

    /// `is_current` tells whether the watches are connected.
    pub fn may_connect(&mut self, address: IpAddr, is_current: impl Fn() -> bool) -> bool {
        let Some(verdict) = self.verdicts.get(&address) else {
            return false;
        };
        let age = verdict.reached.elapsed();
        let still_holds = match &verdict.owner {
            Owner::Host => verdict.used.elapsed() < FORGET_AFTER,
            Owner::OtherPod { .. } if age < FRESH => true,
            Owner::OtherPod { node } => {
                age < RECHECK_AFTER && is_current() && !self.may_have_passed_to_a_job(address, node)
            }
            Owner::Unknown => age < RECHECK_AFTER,
            Owner::Job => false,
        };
        still_holds && self.may_continue(address)
    }

    fn may_have_passed_to_a_job(&self, address: IpAddr, node: &str) -> bool {
        let live = self.jobs.values().filter(|job| job.until.is_none());
        live.map(|job| &job.pod.0)
            .any(|pod| pod.has(address) || (pod.node == node && pod.is_unreported()))
    }

    pub fn may_continue(&mut self, address: IpAddr) -> bool {
        self.verdicts.get_mut(&address).is_some_and(|verdict| {
            verdict.used = Instant::now();
            verdict.owner != Owner::Job
        })
    }

    pub fn next_inquiry(&self, address: IpAddr) -> Instant {
        let refusal = (self.verdicts.get(&address)).filter(|verdict| verdict.owner == Owner::Job);
        refusal.map_or_else(Instant::now, |it| it.reached + PAUSE_AFTER_REFUSAL)
    }

    pub fn search_for(&self, address: IpAddr) -> Search {
        let job = self.job_at(address);
        let first = (job.into_iter().chain(self.job_pods())).find_map(|pod| pod.addresses.first());
        if first.is_none_or(IpAddr::is_ipv4) == address.is_ipv4() {
            return Search::ByAddress;
        }
        job.map_or(Search::Everywhere, |job| Search::OnNode(job.node.clone()))
    }

    /// Reaches the verdict, and keeps it. There is no `finding` where the API server did not answer.
    pub fn conclude(&mut self, address: IpAddr, finding: Option<Finding>) -> Result<(), String> {
        let owner = self.owner(address, finding);
        let (now, result) = (
            Instant::now(),
            owner.as_ref().map(drop).map_err(Clone::clone),
        );
        (self.verdicts).retain(|_, verdict| verdict.used.elapsed() < FORGET_AFTER);
        let verdict = Verdict {
            owner: owner.unwrap_or(Owner::Job),
            reached: now,
            used: now,
        };
        self.verdicts.insert(address, verdict);
        result
    }

    fn owner(&self, address: IpAddr, finding: Option<Finding>) -> Result<Owner, String> {
        let refuse = |pod: &Pod| Err(format!("the address is that of the job's pod {}", pod.key));
        match (finding, self.job_at(address)) {
            (Some(Finding::Holder(pod)), _) if pod.is_on_host_network => Ok(Owner::Host),
            (Some(Finding::Holder(pod)), _) if pod.is_job => refuse(&pod),
            (Some(Finding::Holder(pod)), _) => Ok(Owner::OtherPod {
                node: pod.node.clone(),
            }),
            (_, Some(job)) => refuse(job),
            (Some(Finding::Nobody { suspects }), None) => {
                match (suspects.iter()).find(|(pod, range)| self.is_in_use(range, &pod.node)) {
                    Some((pod, _)) => Err(format!(
                        "the address is in the pod range of {}, where the job's pod {} has reported none",
                        pod.node, pod.key
                    )),
                    None => Ok(Owner::Host),
                }
            }
            (None, None) => Ok(Owner::Unknown),
        }
    }

    /// Some network plugins ignore a node's range, and may give its addresses to any node's overlay.
    fn is_in_use(&self, range: &IpNet, node: &str) -> bool {
        let mut neighbours = (self.job_pods())
            .filter(|pod| pod.node == node && !pod.addresses.is_empty())
            .peekable();
        neighbours.peek().is_some()
            && neighbours.all(|pod| pod.addresses.iter().any(|it| range.contains(it)))
    }
}

impl Job {
    fn may_run(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until)
    }
}
