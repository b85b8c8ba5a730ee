use super::*;

const GIB: u64 = 1 << 30;

fn runs(count: usize, memory_bytes: u64, ended: i64) -> Vec<Run> {
    let run = Run {
        ended,
        seconds: 600,
        memory_bytes,
        cpu_millis: Some(1000),
        ran_out: false,
    };
    vec![run; count]
}

fn request(learnt: &Learnt) -> u64 {
    learnt.memory_bytes(MissRate::default(), None).unwrap()
}

#[test]
fn the_share_of_runs_above_the_request_is_the_miss_rate_for_jobs_of_any_size() {
    let mut random = fastrand::Rng::with_seed(1);
    for scale in [50 * MEBIBYTE, 50 * GIB] {
        // A long tail, on which a fixed margin would fail.
        let mut peak = || whole(float(scale) * (1.0 - 2.0 * (1.0 - random.f64()).ln()));
        for rate in ["1%", "3%", "5%", "20%"] {
            let rate: MissRate = rate.parse().unwrap();
            let mut misses = 0;
            for _ in 0..40 {
                let past: Vec<_> = (0..MAX_RUNS).flat_map(|_| runs(1, peak(), 0)).collect();
                let request = Learnt::from_runs(&past, None).memory_bytes(rate, None);
                misses += (0..500).filter(|_| Some(peak()) > request).count() as u64;
            }
            let ratio = float(misses) / 20_000.0 / rate.share();
            assert!((0.7..1.3).contains(&ratio), "{rate:?} at {scale}: {ratio}");
        }
    }
}

#[test]
fn too_few_runs_teach_nothing_but_a_raise() {
    let mut past = runs(2, GIB, 0);
    let memory = |past: &[Run], current| {
        Learnt::from_runs(past, None).memory_bytes(MissRate::default(), Some(current))
    };
    assert_eq!(memory(&past, GIB), None);
    past[1].ran_out = true;
    assert_eq!(memory(&past, GIB), Some(1280 * MEBIBYTE));
    assert_eq!(memory(&past, 2 * GIB), None);
}

#[test]
fn one_run_that_ran_out_of_memory_outweighs_hundreds_that_did_not() {
    let mut past = runs(400, GIB, 0);
    let before = Learnt::from_runs(&past, None);
    past.extend(runs(1, 2 * GIB, 60));
    past[400].ran_out = true;
    let learnt = Learnt::from_runs(&past, Some(&before));
    assert_eq!(request(&learnt), 2560 * MEBIBYTE);
    assert!(learnt.is_raised());
}

#[test]
fn a_flood_of_tiny_runs_takes_a_fifth_off_a_day_at_most() {
    let mut learnt = Learnt::from_runs(&runs(MAX_RUNS, 10 * GIB, 0), None);
    let start = float(request(&learnt));
    for minute in 1..=24 * 60 {
        learnt = Learnt::from_runs(&runs(300, MEBIBYTE, minute * 60), Some(&learnt));
    }
    let left = float(request(&learnt)) / start;
    assert!((0.79..0.81).contains(&left), "{left}");

    let weeks_later = Learnt::from_runs(&runs(300, MEBIBYTE, 21 * DAY), Some(&learnt));
    assert!(float(request(&weeks_later)) / start > 0.63);
}

#[test]
fn cancelled_runs_do_not_count() {
    let mut past = runs(2, GIB, 0);
    past.extend(runs(3, MEBIBYTE, 0).iter().map(|run| Run {
        seconds: 20,
        ..*run
    }));
    assert_eq!(Learnt::from_runs(&past, None).runs, 2);
}

#[test]
fn a_size_outlives_the_loss_of_its_runs_but_can_still_rise() {
    let before = Learnt::from_runs(&runs(100, 8 * GIB, 0), None);
    let mut few = runs(5, GIB, 3 * DAY);
    assert_eq!(Learnt::from_runs(&few, Some(&before)), before);
    few[0] = Run {
        memory_bytes: 16 * GIB,
        ran_out: true,
        ..few[0]
    };
    assert!(request(&Learnt::from_runs(&few, Some(&before))) >= 20 * GIB);
}

#[test]
fn a_job_that_gets_only_the_cpu_that_it_requests_asks_for_more() {
    // A long history at the low figure must not hold it back.
    let starved = Run {
        cpu_millis: Some(500),
        ..runs(1, GIB, 0)[0]
    };
    let (mut past, mut learnt, mut cpu) = (vec![starved; 400], None, 500);
    for hour in 1..70 {
        let run = runs(1, GIB, hour * 3600)[0];
        past.push(Run {
            cpu_millis: Some(cpu.min(2000)),
            ..run
        });
        learnt = Some(Learnt::from_runs(&past, learnt.as_ref()));
        let next = learnt.unwrap().cpu_millis(None).unwrap_or(cpu);
        assert!(next >= cpu);
        cpu = next;
    }
    assert!((2000..=2300).contains(&cpu), "{cpu}");
}

#[test]
fn runs_that_failed_early_lower_nothing() {
    let unseen = Run {
        seconds: 0,
        ..runs(1, MEBIBYTE, 60)[0]
    };
    let learnt = Learnt::from_runs(&[unseen; 3], None);
    assert_eq!(
        learnt.memory_bytes(MissRate::default(), Some(6 * GIB)),
        None
    );

    let mut past = runs(50, GIB, 0);
    let before = Learnt::from_runs(&past, None);
    past.push(Run {
        ended: 9 * DAY,
        seconds: 20,
        ..unseen
    });
    assert_eq!(
        request(&Learnt::from_runs(&past, Some(&before))),
        request(&before)
    );
}

#[test]
fn the_first_sizes_come_down_in_steps_from_the_static_one() {
    let after = |count| {
        let learnt = Learnt::from_runs(&runs(count, MEBIBYTE, 0), None);
        let memory = learnt.memory_bytes(MissRate::default(), Some(1000 * MEBIBYTE));
        (
            memory.unwrap() / (10 * MEBIBYTE),
            learnt.cpu_millis(Some(10_000)).unwrap() / 100,
        )
    };
    assert_eq!([3, 4, 5].map(after), [(80, 80), (64, 64), (51, 51)]);
}

#[test]
fn a_starved_job_gets_its_cpu_back_at_once() {
    let mut learnt = Learnt::from_runs(&runs(400, GIB, 0), None);
    learnt.starved(8000);
    assert!(learnt.cpu_millis(Some(8000)) >= Some(8000));
}
