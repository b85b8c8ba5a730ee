//! `podtailor sizes`, which asks the observer, or with `--backtest` reads a CSV.

use std::path::PathBuf;

use anyhow::ensure;

use crate::{
    features::{
        history::commands::sizes,
        sizing::backtest::{self, Format},
    },
    model::sizing::MissRate,
};

#[derive(clap::Args)]
pub struct Options {
    /// Try the estimator on a CSV with the columns `time`, `job`, `peak_memory_bytes` and `static_request_bytes`; - for standard input
    #[arg(long, value_name = "FILE", conflicts_with_all = ["since", "repository", "scale_set", "until", "workflow", "job", "forget"])]
    backtest: Option<PathBuf>,
    /// With --backtest: the share of runs that may pass their request [default: 1%]
    #[arg(long, value_name = "PERCENT", requires = "backtest")]
    miss_rate: Option<MissRate>,
    /// csv is for --backtest: its rows, with `request_bytes` added
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    learnt: sizes::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    if let Some(path) = &options.backtest {
        return backtest::run(path, options.miss_rate.unwrap_or_default(), options.output);
    }
    ensure!(
        options.output != Some(Format::Csv),
        "-o csv is only for --backtest; use -o json"
    );
    sizes::run(options.learnt, options.output == Some(Format::Json)).await
}
