//! The routes of the admin port.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::encoding::text;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use crate::runtime::Readiness;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn router(readiness: Readiness, mut registry: Registry, shutdown: CancellationToken) -> Router {
    let is_ready = Gauge::default();
    registry.register("ready", "1 while /readyz passes", is_ready.clone());
    let scraped = (Arc::new(registry), is_ready, readiness.clone());
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready).with_state((readiness, shutdown)))
        .route("/metrics", get(metrics).with_state(scraped))
}

async fn ready(State((readiness, shutdown)): State<(Readiness, CancellationToken)>) -> Response {
    if shutdown.is_cancelled() {
        return (StatusCode::SERVICE_UNAVAILABLE, "shutting down\n").into_response();
    }
    readiness.probe().map(|()| "ok\n").into_response()
}

async fn metrics(
    State((registry, is_ready, readiness)): State<(Arc<Registry>, Gauge, Readiness)>,
) -> Response {
    is_ready.set(readiness.probe().is_ok().into());
    let mut body = String::new();
    match text::encode(&mut body, &registry) {
        Ok(()) => ([(header::CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
