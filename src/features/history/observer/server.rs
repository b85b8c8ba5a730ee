//! Answering queries. The port is on the loopback address, which only a port-forward can reach.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::StatusCode,
    routing::post,
};
use tokio::{net::TcpListener, sync::Semaphore, task::spawn_blocking};
use tokio_util::io::{ReaderStream, SyncIoBridge};
use tracing::warn;

use super::{
    database::{self, Database},
    query::{BACKUP_ROUTE, Query, ROUTE},
};
use crate::runtime::Tasks;

pub const DEFAULT_PORT: u16 = 8081;
/// Each takes a thread, and memory for its answer.
const QUERIES_AT_ONCE: usize = 2;

struct Reader {
    database: PathBuf,
    turns: Arc<Semaphore>,
}

/// Returns the address that it listens on.
pub async fn start(database: PathBuf, port: u16, tasks: &Tasks) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    let address = listener.local_addr()?;
    let reader = Reader {
        database,
        turns: Semaphore::new(QUERIES_AT_ONCE).into(),
    };
    let routes = Router::new()
        .route(ROUTE, post(answer))
        .route(BACKUP_ROUTE, post(backup))
        .with_state(Arc::new(reader));
    tasks.spawn("query server", async {
        drop(axum::serve(listener, routes).await);
    });
    Ok(address)
}

async fn answer(
    State(reader): State<Arc<Reader>>,
    body: Bytes,
) -> Result<Vec<u8>, (StatusCode, String)> {
    let query: Query = serde_json::from_slice(&body).map_err(|error| {
        let version = env!("CARGO_PKG_VERSION");
        let advice = format!(
            "it does not know this query ({error}); use podtailor {version}, which it runs"
        );
        (StatusCode::BAD_REQUEST, advice)
    })?;
    let turn = reader.turns.clone().acquire_owned().await;
    let work = spawn_blocking(move || -> Result<_, database::Error> {
        let _turn = turn;
        Ok(serde_json::to_vec(
            &Database::open_for(&reader.database, &query)?.answer(&query)?,
        )?)
    });
    let failed = |error: String| (StatusCode::INTERNAL_SERVER_ERROR, error);
    let answer = work.await.map_err(|error| failed(error.to_string()))?;
    answer.map_err(|error| failed(error.to_string()))
}

/// A copy that breaks off lacks its last line, which the command notices.
async fn backup(State(reader): State<Arc<Reader>>) -> Body {
    const BUFFER: usize = 64 << 10;
    let (out, copy) = tokio::io::duplex(BUFFER);
    let (turn, out) = (
        reader.turns.clone().acquire_owned().await,
        SyncIoBridge::new(out),
    );
    spawn_blocking(move || {
        let (_turn, out) = (turn, io::BufWriter::with_capacity(BUFFER, out));
        if let Err(error) = Database::open_to_read(&reader.database).and_then(|it| it.export(out)) {
            warn!(%error, "cannot send a backup");
        }
    });
    Body::from_stream(ReaderStream::with_capacity(copy, BUFFER))
}
