//! Jobs with every feature on, a tenant, a quota and a LimitRange, through restarts and API faults.
//!
//! To add a feature, turn it on in `world`, check a job's share of it in `Job::check_pod` or
//! `Job::check_record`, and list what it could leave behind in `World::leftovers`. A new kind of job
//! is a `job::Ending`, and a new fault is a `faults::Fault`.
//!
//! The seed picks the jobs and the order of the faults. `PROPTEST_RNG_SEED` sets another.

mod faults;
mod job;
mod world;

use std::{
    cell::{Cell, RefCell},
    env,
};

use fastrand::Rng;
use futures::future::join_all;

use self::{faults::Fault, job::Job, world::World};
use crate::harness::{eventually, until};

const CONCURRENT_JOBS: usize = 6;
/// How many jobs must end before the first fault, and after each.
const JOBS_BETWEEN_FAULTS: usize = 6;

#[tokio::test]
async fn every_job_runs_has_one_true_record_and_leaves_nothing_behind() {
    let seed = env::var("PROPTEST_RNG_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("the seed is {seed}");
    let mut random = Rng::with_seed(seed);
    let mut faults = Fault::ALL;
    random.shuffle(&mut faults);
    let world = Box::pin(World::start()).await;

    let plan = RefCell::new((0..).map(|number| Job::new(number, &mut random)));
    let (ended, is_over) = (RefCell::new(Vec::new()), Cell::new(false));
    let work = async |_| {
        while !is_over.get() {
            let job = plan.borrow_mut().next().unwrap();
            Box::pin(job.run(&world)).await;
            ended.borrow_mut().push(job);
        }
    };
    let more_jobs_end = async || {
        let goal = ended.borrow().len() + JOBS_BETWEEN_FAULTS;
        until("more jobs have ended", async || {
            ended.borrow().len() >= goal
        })
        .await;
    };
    let disturb = async {
        more_jobs_end().await;
        for fault in faults {
            println!("{fault:?}, after {} jobs", ended.borrow().len());
            Box::pin(fault.inflict(&world)).await;
            more_jobs_end().await;
        }
        is_over.set(true);
    };
    tokio::join!(join_all((0..CONCURRENT_JOBS).map(work)), disturb);

    let jobs = ended.into_inner();
    let records = eventually("each job has a record that has ended", async || {
        let records = world.records().await;
        let ended = records
            .iter()
            .filter(|it| it["outcome"] != "running")
            .count();
        if ended >= jobs.len() {
            Ok(records)
        } else {
            Err(format!("{ended} of {}", jobs.len()))
        }
    })
    .await;
    assert_eq!(records.len(), jobs.len());
    for job in &jobs {
        job.check_record(records.iter().find(|it| it["runner"] == job.name).unwrap());
    }
    let unknown = records
        .iter()
        .filter(|it| it["outcome"] == "unknown")
        .count();
    assert!(unknown <= 2 * CONCURRENT_JOBS, "{unknown} jobs are unknown");
    let warm = records
        .iter()
        .filter(|it| it["caches"]["build"] == "warm")
        .count();
    println!("{} jobs, of which {warm} had a warm cache", jobs.len());
    assert!(warm > 0);
    eventually("nothing is left behind", async || {
        let leftovers = world.leftovers().await;
        leftovers.is_empty().then_some(()).ok_or(leftovers)
    })
    .await;
}
