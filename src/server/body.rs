//! Reads a request's body, within limits of size, time and memory.

use std::{sync::Arc, time::Duration};

use axum::body::{Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::{StatusCode, Version};
use axum::response::{IntoResponse, Response};
use futures::TryStreamExt;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::timeout;

use super::{WEBHOOK_CONNECTIONS, occupancy::InFlight};

const MIB: u32 = 1024 * 1024;
/// A review holds at most two objects of 3 MiB each. The rest is for its envelope.
const MAX_BYTES: u32 = 7 * MIB;
/// Several times the review of an ordinary pod. Bodies up to this size are limited by their number.
/// They need no share of the budget, and so whoever uses that up cannot keep ordinary pods out.
const ORDINARY_BYTES: u32 = 32 * 1024;
/// For all other bodies together: an eighth of a 256 MiB container, since parsing multiplies it.
const BUDGET_BYTES: u32 = 32 * MIB;
/// The API server has the whole body in hand before it calls.
const TIMEOUT: Duration = Duration::from_secs(5);

static BUDGET: Budget = Budget::new(BUDGET_BYTES, WEBHOOK_CONNECTIONS);

struct Budget {
    large_bytes: Semaphore,
    /// Ordinary bodies over HTTP/2. With HTTP/1.1, the limit on connections already counts them.
    streams: Semaphore,
}

impl Budget {
    const fn new(large_bytes: u32, streams: usize) -> Self {
        Self {
            large_bytes: Semaphore::const_new(large_bytes as usize),
            streams: Semaphore::const_new(streams),
        }
    }

    fn share(&self, size: u32, version: Version) -> Result<Option<SemaphorePermit<'_>>, Error> {
        let share = if size > ORDINARY_BYTES {
            self.large_bytes.try_acquire_many(size)
        } else if version == Version::HTTP_2 {
            self.streams.try_acquire()
        } else {
            return Ok(None);
        };
        share.map(Some).map_err(|_| Error::Busy)
    }
}

/// A request's whole body. It counts against the memory for requests in flight until the last
/// clone or slice of the bytes is dropped.
pub struct Body(pub Bytes);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the request's body is larger than the limit of {} MiB", MAX_BYTES / MIB)]
    TooLarge,
    #[error("the request's body did not arrive within {TIMEOUT:?}")]
    TooSlow,
    #[error("requests in flight already fill the memory that is kept for them")]
    Busy,
    #[error("cannot read the request's body: {0}")]
    Read(#[from] axum::Error),
}

impl<S: Sync> FromRequest<S> for Body {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self, Error> {
        let in_flight = request.extensions().get::<Arc<InFlight>>().cloned();
        let bytes = read(request, &BUDGET).await?;
        if let Some(in_flight) = in_flight {
            in_flight.note_received();
        }
        Ok(Self(bytes))
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::TooSlow => StatusCode::REQUEST_TIMEOUT,
            Self::Busy => StatusCode::SERVICE_UNAVAILABLE,
            Self::Read(_) => StatusCode::BAD_REQUEST,
        };
        (status, format!("{self}\n")).into_response()
    }
}

async fn read(request: Request, budget: &'static Budget) -> Result<Bytes, Error> {
    let version = request.version();
    let body = request.into_body();
    let declared = body.size_hint().exact();
    let size = u32::try_from(declared.unwrap_or(MAX_BYTES.into()))
        .ok()
        .filter(|size| *size <= MAX_BYTES)
        .ok_or(Error::TooLarge)?;
    let share = budget.share(size, version)?;

    let bytes = timeout(TIMEOUT, collect(body, size as usize)).await;
    let bytes = bytes.map_err(|_| Error::TooSlow)??;
    Ok(match share {
        None => bytes,
        Some(share) => Bytes::from_owner(Counted {
            bytes,
            _share: share,
        }),
    })
}

/// Copies chunks as they come. Keeping them would let each byte pin a whole read buffer.
async fn collect(body: axum::body::Body, limit: usize) -> Result<Bytes, Error> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if bytes.len() + chunk.len() > limit {
            return Err(Error::TooLarge);
        }
        bytes.reserve_exact(limit - bytes.len());
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes.into())
}

struct Counted {
    bytes: Bytes,
    _share: SemaphorePermit<'static>,
}

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use futures::{StreamExt, stream};

    use super::*;

    fn sized(size: u32) -> Request {
        Request::new(vec![b' '; size as usize].into())
    }

    fn mebibytes() -> impl futures::Stream<Item = io::Result<Bytes>> {
        stream::repeat(Bytes::from(vec![b' '; MIB as usize])).map(Ok)
    }

    #[tokio::test]
    async fn the_limit_is_exact() {
        let largest = read(sized(MAX_BYTES), &BUDGET).await.unwrap();
        assert_eq!(largest.len(), 7 << 20);
        let result = read(sized(MAX_BYTES + 1), &BUDGET).await;
        assert!(matches!(result, Err(Error::TooLarge)));
    }

    #[tokio::test]
    async fn an_endless_body_of_no_declared_length_is_cut_off() {
        let request = Request::new(axum::body::Body::from_stream(mebibytes()));
        assert!(matches!(read(request, &BUDGET).await, Err(Error::TooLarge)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_body_gives_its_share_back() {
        static ROOM: Budget = Budget::new(MAX_BYTES, 0);
        let stalled = mebibytes().take(1).chain(stream::pending());
        let request = Request::new(axum::body::Body::from_stream(stalled));
        assert!(matches!(read(request, &ROOM).await, Err(Error::TooSlow)));
        assert!(read(sized(MAX_BYTES), &ROOM).await.is_ok());
    }

    #[tokio::test]
    async fn a_body_holds_its_share_until_dropped_and_never_keeps_an_ordinary_one_out() {
        static ROOM: Budget = Budget::new(MIB, 1);
        let held = read(sized(MIB), &ROOM).await.unwrap();
        assert!(matches!(read(sized(MIB), &ROOM).await, Err(Error::Busy)));
        assert!(read(sized(ORDINARY_BYTES), &ROOM).await.is_ok());

        let multiplexed = || {
            let mut request = sized(ORDINARY_BYTES);
            *request.version_mut() = Version::HTTP_2;
            read(request, &ROOM)
        };
        let _only_stream = multiplexed().await.unwrap();
        assert!(matches!(multiplexed().await, Err(Error::Busy)));

        drop(held);
        assert!(read(sized(MIB), &ROOM).await.is_ok());
    }
}
