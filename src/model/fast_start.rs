//! What a runner with `fastStart` carries.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{resource_list::Size, sizing::Amounts};
use crate::text::json::Json;

/// On a runner that got fast start: its [`FastStart`]. Its workflow pod follows this, and not the rules.
pub const ANNOTATION: &str = "podtailor.dev/fast-start";
/// The volume with the files, and the init container that links to them.
pub const NAME: &str = "podtailor-externals";
/// Where that container makes the links.
pub const LINKS: &str = "/podtailor/links";
/// The init container of ARC's chart that copies the files for dind.
pub const DIND_INIT: &str = "init-dind-externals";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FastStart {
    /// From an image volume of the runner's own image.
    Image,
    /// From a folder on the node, which is filled once for each namespace and runner image.
    Node,
}

/// The store on its node that a runner uses, as its init container reported it.
pub fn store_of(runner: &Value) -> Option<&str> {
    let mut statuses = runner["status"]["initContainerStatuses"].items().iter();
    let own = statuses.find(|it| it["name"] == NAME || it["name"] == DIND_INIT)?;
    let store = own["state"]["terminated"]["message"].text().trim();
    (store.len() == 32 && store.bytes().all(|it| it.is_ascii_hexdigit())).then_some(store)
}

pub const THROTTLED: &str = "the hooks copy files and start programs in the runner, so a CPU limit under 1 slows every step";

pub fn is_throttled(runner_container: &Value) -> bool {
    let limits = Amounts::of(&Size::of(&runner_container["resources"]["limits"]));
    limits.cpu_millis.is_some_and(|millis| millis < 1000)
}
