//! What may be repeated of the kubelet's messages. A runtime quotes commands and variables, and a driver its options.

use super::place::WITHHELD;

/// These reasons come with messages about an image and its registry.
pub const PULL_FAILURES: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "RegistryUnavailable",
    "SignatureValidationFailed",
];

/// How the kubelet's own messages begin that name only objects, keys and volumes.
const OF_NAMES: [&str; 12] = [
    "secret \"",
    "configmap \"",
    "couldn't find key ",
    "references non-existent ",
    "configmap references non-existent ",
    "container has runAsNonRoot ",
    "container's runAsUser ",
    "failed to sync ",
    "failed to prepare subPath for volumeMount ",
    "hostPath type check failed: ",
    "Unable to attach or mount volumes: unmounted volumes=",
    "Multi-Attach error for volume ",
];

/// Of any other message only these words are repeated, if it has them.
const CAUSES: [&str; 18] = [
    "executable file not found",
    "no such file or directory",
    "exec format error",
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "not a directory",
    "no space left on device",
    "argument list too long",
    "failed to assign an IP address",
    "failed to setup network",
    "no runtime for",
    "pull access denied",
    "unauthorized",
    "connection refused",
    "deadline exceeded",
    "timed out",
    "not found",
];

/// `reason: message`, for a container or a volume that the kubelet cannot start or set up.
/// `is_computed` says that a rule made a name or an image of the pod out of a withheld value.
pub fn quote(reason: &str, message: &str, is_computed: bool) -> String {
    let message = message.trim();
    let names_only = |text: &str| OF_NAMES.iter().any(|start| text.starts_with(start));
    let shown = match message.split_once("\" : ") {
        _ if message.is_empty() => return reason.to_owned(),
        _ if is_computed => cause_in(message),
        _ if PULL_FAILURES.contains(&reason) || names_only(message) => message.to_owned(),
        Some((volume, cause)) if is_about_volume(volume) && names_only(cause) => message.to_owned(),
        Some((volume, cause)) if is_about_volume(volume) => {
            format!("{volume}\" : {}", cause_in(cause))
        }
        _ => cause_in(message),
    };
    format!("{reason}: {shown}")
}

/// As in `MountVolume.SetUp failed for volume "ca`.
fn is_about_volume(text: &str) -> bool {
    text.split_once(" failed for volume \"")
        .is_some_and(|(operation, name)| !operation.contains(' ') && !name.contains([' ', '"']))
}

pub fn cause_in(message: &str) -> String {
    match CAUSES.iter().find(|cause| message.contains(**cause)) {
        Some(cause) => format!("{WITHHELD}: {cause}"),
        None => WITHHELD.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_repeated_only_if_its_kind_holds_no_value() {
        for (reason, message) in [
            ("ErrImagePull", "failed to pull \"acme/app:2\": not found"),
            ("CreateContainerConfigError", "secret \"npm\" not found"),
            (
                "FailedMount",
                "MountVolume.SetUp failed for volume \"ca\" : secret \"ca\" not found",
            ),
        ] {
            assert_eq!(
                quote(reason, message, false),
                format!("{reason}: {message}")
            );
            assert_eq!(
                quote(reason, message, true),
                format!("{reason}: <withheld>: not found")
            );
        }
        for (reason, message, shown) in [
            (
                "StartError",
                "exec: \"a\\nb\": executable file not found in $PATH",
                "<withheld>: executable file not found",
            ),
            (
                "CreateContainerConfigError",
                "error SubPath `/pw` must not be an absolute path",
                "<withheld>",
            ),
            ("SomeNewError", "pw", "<withheld>"),
            (
                "FailedMount",
                "MountVolume.SetUp failed for volume \"smb\" : mount -o password=pw: permission denied",
                "MountVolume.SetUp failed for volume \"smb\" : <withheld>: permission denied",
            ),
        ] {
            assert_eq!(quote(reason, message, false), format!("{reason}: {shown}"));
        }
    }
}
