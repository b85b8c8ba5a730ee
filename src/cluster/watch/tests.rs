use kube::core::Status;
use tokio::time::timeout;

use super::*;

type Script = Vec<watcher::Result<Event<u8>>>;

fn refused(code: u16) -> Script {
    let status = Status::failure("refused", "").with_code(code).boxed();
    let error = watcher::Error::InitialListFailed(kube::Error::Api(status));
    vec![Ok(Event::Init), Err(error)]
}

fn listed(item: u8) -> Script {
    [Event::Init, Event::InitApply(item), Event::InitDone]
        .map(Ok)
        .into()
}

/// A watch whose attempts play these scripts in turn, and then stay silent.
fn play(watches: &Watches, scripts: Vec<Script>) -> BoxStream<'static, Event<u8>> {
    let mut scripts = scripts.into_iter();
    watches.supervise("things", move || {
        stream::iter(scripts.next().unwrap_or_default())
            .chain(stream::pending())
            .boxed()
    })
}

async fn take(events: &mut BoxStream<'static, Event<u8>>, count: usize) -> String {
    format!("{:?}", events.take(count).collect::<Vec<_>>().await)
}

fn staleness(registry: &Registry) -> f64 {
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, registry).unwrap();
    let prefix = "watch_staleness_seconds{watch=\"things\"} ";
    let value = text.lines().find_map(|line| line.strip_prefix(prefix));
    value.unwrap().parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn an_absent_resource_reads_as_one_empty_list_until_it_arrives() {
    let watches = Watches::new(&mut Registry::default());
    let scripts = vec![refused(404), refused(404), refused(404), listed(7)];
    let mut events = play(&watches, scripts);

    assert_eq!(take(&mut events, 2).await, "[Init, InitDone]");
    assert!(watches.is_absent("things"));
    assert_eq!(take(&mut events, 3).await, "[Init, InitApply(7), InitDone]");
    assert!(!watches.is_absent("things"));
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_list_is_not_an_empty_one() {
    let watches = Watches::new(&mut Registry::default());
    let mut events = play(&watches, vec![refused(403), refused(403)]);

    assert!(timeout(PROVEN_AFTER, events.next()).await.is_err());
    assert!(!watches.is_absent("things"));
}

#[tokio::test(start_paused = true)]
async fn pauses_grow_to_a_cap_while_the_first_list_fails() {
    let watches = Watches::new(&mut Registry::default());
    let scripts = (0..7).map(|_| refused(500)).chain([listed(1)]).collect();
    let start = Instant::now();

    play(&watches, scripts).next().await;

    let pauses = 200 + 400 + 800 + 1600 + 3200 + 4000 + 4000;
    assert_eq!(start.elapsed(), Duration::from_millis(pauses));
}

#[tokio::test(start_paused = true)]
async fn staleness_counts_from_the_first_failure_until_the_next_list() {
    let mut registry = Registry::default();
    let watches = Watches::new(&mut registry);
    let mut broken = listed(1);
    broken.push(Err(watcher::Error::NoResourceVersion));
    let mut events = play(&watches, vec![broken, refused(500), listed(2)]);

    take(&mut events, 3).await;
    sleep(Duration::from_secs(5)).await;
    assert!(staleness(&registry) < 0.001);

    assert_eq!(take(&mut events, 2).await, "[Init, InitApply(2)]");
    assert!((staleness(&registry) - 0.6).abs() < 0.001);

    take(&mut events, 1).await;
    assert!(staleness(&registry) < 0.001);
}
