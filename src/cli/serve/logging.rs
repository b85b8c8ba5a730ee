//! The log of a command that keeps running.

use std::io::{self, IsTerminal};

use clap::ValueEnum;
use tracing_subscriber::{filter::Targets, prelude::*};

#[derive(clap::Args)]
#[group(id = "logging")]
pub struct Options {
    #[arg(
        long,
        env = "PODTAILOR_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(
        long,
        env = "PODTAILOR_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: tracing::Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Options {
    /// Libraries stay silent: kube logs the text of an object that it cannot parse.
    pub fn start(&self) {
        let subscriber = tracing_subscriber::registry()
            .with(Targets::new().with_target("podtailor", self.log_level));
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .with_target(false);
        match self.log_format {
            LogFormat::Text => subscriber
                .with(lines.with_ansi(io::stderr().is_terminal()))
                .init(),
            LogFormat::Json => subscriber.with(lines.json().flatten_event(true)).init(),
        }
    }
}
