//! One connection, from its handshake to its close.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderValue, Request, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use axum::{BoxError, Router};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::graceful::GracefulConnection;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::door::Door;
use super::occupancy::Occupancy;
use super::tls::ALPN_HTTP2;
use crate::runtime::Readiness;

/// As long as the API server itself waits for a handshake.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server sends a few hundred bytes of headers, and at most a bearer token besides.
/// It is also the size of a TLS record, and so all the buffer that HTTP/1.1 needs.
const MAX_HEADER_BYTES: u16 = 16 * 1024;
/// What an HTTP/2 client may send ahead of its handlers. hyper's 1 MiB, times the limit on
/// connections, would not fit in the container.
const WINDOW_BYTES: u32 = 64 * 1024;
/// Clients assume this many until they are told, so a lower limit would refuse part of a burst.
const MAX_STREAMS: u32 = 100;

const REFUSAL: &str = "podtailor does not answer the address of a runner, workflow or step pod\n";

/// What one listener serves, and how.
pub struct Site {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub door: Door,
    /// `/mutate` is refused until this is ready.
    pub readiness: Readiness,
    /// Once cancelled, each answer tells the client not to use its connection again. An idle
    /// connection is left open, since a request may be on its way.
    pub closing: CancellationToken,
    /// Once cancelled, connections close as soon as they are idle.
    pub draining: CancellationToken,
}

pub async fn serve(stream: TcpStream, peer: IpAddr, site: Arc<Site>, occupancy: Arc<Occupancy>) {
    let connection = Arc::new(Connection {
        finish: site.draining.child_token(),
        peer,
        site,
        occupancy,
    });
    // Port scans and TCP probes fail here all day. The API server reports its own failures.
    if let Err(error) = connection.serve(stream).await {
        debug!(%peer, error, "connection failed");
    }
}

struct Connection {
    peer: IpAddr,
    site: Arc<Site>,
    occupancy: Arc<Occupancy>,
    /// Asks hyper to finish the requests in flight, and close.
    finish: CancellationToken,
}

impl Connection {
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Result<(), BoxError> {
        // Nagle's algorithm would hold the end of an answer back for 40 ms.
        stream.set_nodelay(true)?;
        let Some(tls) = &self.site.tls else {
            return self.serve_http1(stream).await;
        };
        let handshake = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
        let Some(stream) = self.finish.run_until_cancelled(handshake).await else {
            return Ok(());
        };
        let stream = stream??;
        if stream.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2) {
            self.serve_http2(stream).await
        } else {
            self.serve_http1(stream).await
        }
    }

    async fn serve_http1(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    ) -> Result<(), BoxError> {
        let occupancy = self.occupancy.clone();
        let stream = InspectReader::new(stream, move |_: &[u8]| occupancy.note_bytes());
        let this = self.clone();
        let service = service_fn(move |request| this.clone().answer(request));
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_header_size(MAX_HEADER_BYTES.into())
            .max_buf_size(MAX_HEADER_BYTES.into())
            .serve_connection(TokioIo::new(stream), service);
        self.drive(connection).await
    }

    async fn serve_http2(
        self: &Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    ) -> Result<(), BoxError> {
        let this = self.clone();
        let service = service_fn(move |request| this.clone().answer(request));
        let connection = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(MAX_HEADER_BYTES.into())
            .max_concurrent_streams(MAX_STREAMS)
            .initial_connection_window_size(WINDOW_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        self.drive(connection).await
    }

    async fn drive(
        &self,
        connection: impl GracefulConnection<Error = hyper::Error>,
    ) -> Result<(), BoxError> {
        let mut connection = pin!(connection);
        let served = async {
            tokio::select! {
                biased;
                result = connection.as_mut() => return result,
                () = self.finish.cancelled() => {}
            }
            connection.as_mut().graceful_shutdown();
            connection.await
        };
        tokio::select! {
            biased;
            result = served => Ok(result?),
            () = self.occupancy.overstayed() => Err(io::Error::from(io::ErrorKind::TimedOut).into()),
        }
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let in_flight = Arc::new(self.occupancy.begin_request());
        request.extensions_mut().insert(in_flight.clone());
        let version = request.version();
        let is_refused = !self.site.door.may_continue(self.peer).await;
        let mut response = match self.site.readiness.check() {
            _ if is_refused => (StatusCode::FORBIDDEN, REFUSAL).into_response(),
            // Without its rules, the webhook would let the pod through unpatched.
            Err(not_ready) if request.uri().path() == "/mutate" => not_ready.into_response(),
            _ => {
                let router = TowerToHyperService::new(self.site.router.clone());
                router.call(request).await?
            }
        };
        if is_refused || self.site.closing.is_cancelled() || self.occupancy.is_asked_to_leave() {
            if version == Version::HTTP_2 {
                // Sends GOAWAY.
                self.finish.cancel();
            } else {
                let close = HeaderValue::from_static("close");
                response.headers_mut().insert(header::CONNECTION, close);
            }
        }
        Ok(response)
    }
}
