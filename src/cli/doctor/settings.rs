//! What the Deployment tells `podtailor serve` to do.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, PodSpec};

use super::{flags::Flags, report::Finding};
use crate::{features::Switches, rules::Privilege};

#[derive(Debug)]
pub struct Settings {
    pub service_account: String,
    pub rules_namespaces: Vec<String>,
    pub rules_namespace_selector: Option<String>,
    pub tenants_may: Vec<Privilege>,
    pub runner_namespaces: Vec<String>,
    pub switches: Switches,
    pub last_good_config_map: String,
    pub lease: String,
    pub tls: Tls,
    /// About flags that are wrong, or whose values are not known.
    pub findings: Vec<Finding>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Tls {
    /// podtailor keeps its certificate in this Secret.
    Managed { secret: String },
    /// It reads a file, which is this key of this Secret.
    Mounted { secret: String, key: String },
    /// It reads a file that comes from elsewhere.
    Unknown,
}

impl Settings {
    pub fn of(pod: &PodSpec) -> Option<Self> {
        let named = pod.containers.iter().find(|it| it.name == "podtailor");
        let container = named.or(pod.containers.first())?;
        let mut flags = Flags::of(container);
        let tls = match flags.text("tls-cert") {
            Some(file) => mounted(pod, container, Path::new(&file)).unwrap_or(Tls::Unknown),
            None => Tls::Managed {
                secret: flags.text("tls-secret").unwrap_or_default(),
            },
        };
        let account = pod.service_account_name.as_deref();
        Some(Self {
            service_account: account.unwrap_or("default").into(),
            rules_namespaces: flags.list("rules-namespace"),
            rules_namespace_selector: flags.text("rules-namespace-selector"),
            tenants_may: flags
                .list("tenants-may")
                .iter()
                .flat_map(|it| it.parse())
                .collect(),
            runner_namespaces: flags.list("runner-namespace"),
            switches: Switches::new(|flag| flags.is_on(flag)),
            last_good_config_map: flags.text("last-good-config-map").unwrap_or_default(),
            lease: flags.text("lease").unwrap_or_default(),
            tls,
            findings: flags.into_findings(),
        })
    }
}

fn mounted(pod: &PodSpec, container: &Container, file: &Path) -> Option<Tls> {
    let mut mounts = container.volume_mounts.iter().flatten();
    let mount = mounts.find(|it| file.parent() == Some(Path::new(&it.mount_path)))?;
    let mut volumes = pod.volumes.iter().flatten();
    let source = volumes.find(|it| it.name == mount.name)?.secret.as_ref()?;
    let path = file.file_name()?.to_str()?;
    let renamed = source.items.iter().flatten().find(|it| it.path == path);
    Some(Tls::Mounted {
        secret: source.secret_name.clone()?,
        key: renamed.map_or(path, |item| &item.key).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(pod: &str) -> Settings {
        Settings::of(&serde_saphyr::from_str(pod).unwrap()).unwrap()
    }

    #[test]
    fn a_certificate_file_is_traced_to_its_secret_where_it_has_one() {
        let pod = |source: &str| {
            format!(
                "
containers:
- {{name: podtailor, args: [--tls-cert=/tls/chain.pem], volumeMounts: [{{name: v, mountPath: /tls/}}]}}
volumes: [{{name: v, {source}}}]"
            )
        };
        let secret = "secret: {secretName: mine, items: [{key: tls.crt, path: chain.pem}]}";
        let expected = Tls::Mounted {
            secret: "mine".into(),
            key: "tls.crt".into(),
        };
        assert_eq!(settings(&pod(secret)).tls, expected);
        assert_eq!(settings(&pod("emptyDir: {}")).tls, Tls::Unknown);
    }
}
