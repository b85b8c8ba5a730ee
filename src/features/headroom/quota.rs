//! Counting reservations against a namespace's ResourceQuotas.
//!
//! Placeholders live in another namespace, so Kubernetes counts a job only once its workflow pod is
//! created, and refuses that pod if the quota is full. Until then, this account keeps the job's room.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    cluster::store::{ByName, Source, Trim},
    jobs::{HookPod, RunnerPod},
    model::{pod, quantity::Quantity, reservation::State, resource_list::Size},
    text::json::Json,
};

/// How long the watch of quotas may take to show a pod that the watch of pods has shown.
const WATCH_LAG: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
pub struct Quota {
    hard: Size,
    used: Size,
}

impl Trim for Quota {
    const WATCH: &'static str = "resourcequotas";
    const SOURCE: Source = Source::new(Self::WATCH, "v1", "resourcequotas");

    /// Whether a quota with another scope counts a workflow pod is not known before there is one.
    fn trim(quota: &Value) -> Option<Self> {
        let (spec, mut scopes) = (&quota["spec"], quota["spec"]["scopes"].items().iter());
        let counts_every_job = spec["scopeSelector"].is_null()
            && scopes.all(|scope| scope == "NotTerminating" || scope == "NotBestEffort");
        counts_every_job.then(|| Self {
            hard: Size::of(&spec["hard"]),
            used: Size::of(&quota["status"]["used"]),
        })
    }
}

/// What a pod counts for, under the names that a quota uses.
pub fn charge(requests: &Size, limits: &Size) -> Size {
    let one = Quantity::from_billionths(1_000_000_000);
    let mut charge = Size([("pods".to_owned(), one), ("count/pods".to_owned(), one)].into());
    for (resource, amount) in &requests.0 {
        (charge.0)
            .extend([resource.clone(), format!("requests.{resource}")].map(|name| (name, *amount)));
    }
    let limits = limits.clone().at_least(requests).0.into_iter();
    (charge.0).extend(limits.map(|(resource, amount)| (format!("limits.{resource}"), amount)));
    charge
}

/// Why a gated runner must wait for its quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortage {
    pub message: String,
    /// Waiting runners have used up the room that a job needs, and this one should give up its part.
    pub is_in_the_way: bool,
}

#[derive(Debug, Default)]
pub struct Account {
    /// By quota, and by each resource that it limits: what is neither used nor kept for a job.
    free: Vec<(String, Size)>,
    /// By uid, each gated runner whose job has no room.
    pub shortages: HashMap<String, Shortage>,
    keeps_room: bool,
}

impl Account {
    pub fn of(
        quotas: &ByName<Quota>,
        runners: &ByName<RunnerPod>,
        pods: &ByName<HookPod>,
        now: Instant,
    ) -> Self {
        let free = quotas.iter().map(|(name, quota)| {
            let hard = quota.hard.0.iter();
            let free = hard.map(|(resource, hard)| {
                (
                    resource.clone(),
                    hard.saturating_sub(quota.used.get(resource)),
                )
            });
            (name.clone(), Size(free.collect()))
        });
        let mut account = Self {
            free: free.collect(),
            ..Self::default()
        };
        let live = runners.values().filter(|runner| !runner.pod.has_ended);
        let (mut gated, released): (Vec<_>, Vec<_>) =
            live.partition(|it| it.state == State::Waiting);
        let mut is_overdrawn = false;
        for runner in released
            .iter()
            .filter(|runner| awaits_pod(runner, pods, now))
        {
            is_overdrawn |= account.lack(&job(runner)).is_some()
                && !pods.contains_key(&pod::workflow_name(&runner.pod.key.name));
            account.keep(&job(runner));
        }

        gated.sort_by_key(|runner| (runner.pod.place_in_line(), runner.pod.since));
        let can_ever_fit = |job: &Size| {
            quotas
                .values()
                .all(|quota| short_of(&quota.hard, job).is_none())
        };
        let mut first_short = None;
        for runner in &gated {
            let job = job(runner);
            // A small job must not pass a large one for ever.
            let Some(message) = account.lack(&job).or_else(|| first_short.clone()) else {
                account.keep(&job);
                continue;
            };
            if can_ever_fit(&job) {
                first_short.get_or_insert_with(|| {
                    "an earlier runner waits for room in the namespace's ResourceQuota".to_owned()
                });
            }
            let shortage = Shortage {
                message,
                is_in_the_way: false,
            };
            account.shortages.insert(runner.pod.uid.clone(), shortage);
        }

        // With only gated runners left, nothing will ever free the room that they use themselves.
        let is_deadlocked =
            released.is_empty() && gated.len() > 1 && first_short.is_some() && !account.keeps_room;
        let last = gated.last().filter(|_| is_overdrawn || is_deadlocked);
        if let Some(shortage) = last.and_then(|runner| account.shortages.get_mut(&runner.pod.uid)) {
            shortage.is_in_the_way = is_overdrawn || would_fit_alone(&gated, &account.free);
        }
        account
    }

    /// Why a new runner with this `charge` would take room that is kept for a job, if it would.
    pub fn refusal(&self, charge: &Size) -> Option<String> {
        let (name, free) = (self.free.iter())
            .find(|(_, free)| self.keeps_room && short_of(free, charge).is_some())?;
        let resource = short_of(free, charge)?;
        Some(format!(
            "the rest of {resource} in the ResourceQuota {name} is kept for the jobs of earlier runners"
        ))
    }

    fn lack(&self, job: &Size) -> Option<String> {
        self.free.iter().find_map(|(name, free)| {
            let resource = short_of(free, job)?;
            Some(format!(
                "the ResourceQuota {name} has no room for the job, which needs {} of {resource}; {} is free",
                job.get(resource),
                free.get(resource)
            ))
        })
    }

    fn keep(&mut self, job: &Size) {
        self.keeps_room = true;
        for (resource, free) in self.free.iter_mut().flat_map(|(_, free)| &mut free.0) {
            *free = free.saturating_sub(job.get(resource));
        }
    }
}

fn job(runner: &RunnerPod) -> Size {
    charge(&runner.reserved, &runner.reserved_limits)
}

/// The first resource of which `room` has less than `charge`. A resource that it does not list has no limit.
fn short_of<'a>(room: &'a Size, charge: &Size) -> Option<&'a str> {
    let (resource, _) = (room.0.iter()).find(|(resource, room)| charge.get(resource) > **room)?;
    Some(resource)
}

/// Whether the runner has a reservation whose workflow pod the quota does not count yet.
fn awaits_pod(runner: &RunnerPod, pods: &ByName<HookPod>, now: Instant) -> bool {
    match pods.get(&pod::workflow_name(&runner.pod.key.name)) {
        Some(pod) if pod.created >= runner.pod.created => {
            !runner.reserved.is_empty() && pod.age(now) < WATCH_LAG
        }
        _ => matches!(runner.state, State::Held | State::Lost),
    }
}

/// Whether the first runner's job would fit, were the other runners gone.
fn would_fit_alone(gated: &[&Arc<RunnerPod>], free: &[(String, Size)]) -> bool {
    let charges = gated[1..]
        .iter()
        .map(|runner| charge(&runner.share, &Size::limits_of_pod(&runner.facts.pod())));
    let needed = job(gated[0]).minus(&charges.fold(Size::default(), |sum, one| sum.plus(&one)));
    free.iter()
        .all(|(_, free)| short_of(free, &needed).is_none())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{
        super::simulation::pods::{runner, size},
        *,
    };

    /// Each runner has 500m of its own, and a job of so many CPUs. They are listed from the oldest.
    fn account(hard: &str, runners: &[(State, u8)]) -> Account {
        let now = Instant::now();
        let used = format!("{}m", 500 * runners.len());
        let quota = json!({"spec": {"hard": {"requests.cpu": hard}}, "status": {"used": {"requests.cpu": used}}});
        let quotas = [("team".to_owned(), Quota::trim(&quota).unwrap().into())];
        let runners = (0..)
            .zip(runners)
            .map(|(number, &(state, cpus)): (u64, _)| {
                let (name, since) = (number.to_string(), now + Duration::from_millis(number));
                let runner = RunnerPod {
                    state,
                    ..runner(&name, &name, size(&format!("cpu={cpus}")), since)
                };
                (name, Arc::new(runner))
            });
        Account::of(
            &Arc::new(quotas.into()),
            &Arc::new(runners.collect()),
            &ByName::default(),
            now,
        )
    }

    fn waiting(account: &Account) -> Vec<(&str, bool)> {
        let mut all: Vec<_> = account
            .shortages
            .iter()
            .map(|(uid, it)| (uid.as_str(), it.is_in_the_way))
            .collect();
        all.sort_unstable();
        all
    }

    #[test]
    fn runners_wait_in_order_for_the_room_that_earlier_jobs_leave() {
        let account = account(
            "12",
            &[
                (State::Held, 4),
                (State::Waiting, 4),
                (State::Waiting, 4),
                (State::Waiting, 1),
            ],
        );
        assert_eq!(waiting(&account), [("2", false), ("3", false)]);
        assert_eq!(
            account.shortages["2"].message,
            "the ResourceQuota team has no room for the job, which needs 4 of requests.cpu; 2 is free"
        );
    }

    #[test]
    fn a_job_that_can_never_fit_holds_up_no_other() {
        assert_eq!(
            waiting(&account("6", &[(State::Waiting, 8), (State::Waiting, 1)])),
            [("0", false)]
        );
    }

    #[test]
    fn a_new_runner_may_take_only_the_room_that_no_job_needs() {
        let account = account("5", &[(State::Held, 4)]);
        let refusal = |cpu: &str| account.refusal(&charge(&size(cpu), &Size::default()));
        assert!(refusal("cpu=500m").is_none() && refusal("cpu=600m").is_some());
    }

    #[test]
    fn the_last_runner_gives_way_where_waiting_runners_fill_the_quota() {
        for first in [State::Held, State::Waiting] {
            let account = account("5", &[(first, 4), (State::Waiting, 4), (State::Waiting, 4)]);
            assert_eq!(waiting(&account).last(), Some(&("2", true)));
        }
    }
}
