//! What a runner with `report: true` carries.

/// The job hook, and the authorities that it trusts. A downward API volume makes files of them.
pub const SCRIPT_ANNOTATION: &str = "podtailor.dev/report-script";
pub const CA_ANNOTATION: &str = "podtailor.dev/report-ca";
/// The rule's `giveUpAfter`, in seconds.
pub const GIVE_UP_ANNOTATION: &str = "podtailor.dev/give-up-after";
/// The runner's first report, as the JSON of a [`Job`](super::facts::Job).
pub const JOB_ANNOTATION: &str = "podtailor.dev/job";
pub const VOLUME: &str = "podtailor-report";
/// Of the runner's token, which the API server therefore takes for nothing else.
pub const AUDIENCE: &str = "podtailor";

/// Where the job hook finds podtailor.
#[derive(Clone, Debug, Default)]
pub struct Endpoint {
    /// An address and not a name, since a stuck DNS lookup can keep Node.js from exiting.
    pub address: String,
    /// The name in podtailor's certificate.
    pub name: String,
    /// In PEM.
    pub authorities: String,
}
