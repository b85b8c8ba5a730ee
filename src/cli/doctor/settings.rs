//! What the Deployment tells `podtailor serve` to do.
//!
//! This reads the few flags that matter rather than parsing them all, since the Deployment may run
//! another release than doctor's.

use std::path::Path;

use k8s_openapi::api::core::v1::{Container, PodSpec};

#[derive(Debug)]
pub struct Settings {
    pub service_account: String,
    pub rules_namespaces: Vec<String>,
    pub runner_namespaces: Vec<String>,
    pub headroom: bool,
    pub caches: bool,
    pub last_good_config_map: String,
    pub lease: String,
    pub tls: Tls,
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
        let value = |flag| values(container, flag).pop();
        let value_or = |flag, default: &str| value(flag).unwrap_or_else(|| default.into());
        let tls = match value("tls-cert") {
            Some(file) => mounted(pod, container, Path::new(&file)).unwrap_or(Tls::Unknown),
            None => Tls::Managed {
                secret: value_or("tls-secret", "podtailor-tls"),
            },
        };
        Some(Self {
            service_account: pod
                .service_account_name
                .as_deref()
                .unwrap_or("default")
                .into(),
            rules_namespaces: values(container, "rules-namespace"),
            runner_namespaces: values(container, "runner-namespace"),
            headroom: is_on(container, "headroom"),
            caches: is_on(container, "caches"),
            last_good_config_map: value_or("last-good-config-map", "podtailor-last-good"),
            lease: value_or("lease", "podtailor"),
            tls,
        })
    }
}

/// A flag's values, or else its variable's.
fn values(container: &Container, flag: &str) -> Vec<String> {
    let mut found = Vec::new();
    let mut words = words(container);
    while let Some(word) = words.next() {
        match word.strip_prefix("--").and_then(|it| it.strip_prefix(flag)) {
            Some("") => found.extend(words.next()),
            Some(rest) => found.extend(rest.strip_prefix('=')),
            None => {}
        }
    }
    if found.is_empty() {
        found.extend(variable(container, flag));
    }
    let values = found.iter().flat_map(|list| list.split_terminator(','));
    values.map(String::from).collect()
}

fn is_on(container: &Container, flag: &str) -> bool {
    words(container).any(|word| word.strip_prefix("--") == Some(flag))
        || variable(container, flag) == Some("true")
}

fn words(container: &Container) -> impl Iterator<Item = &str> {
    let lists = container.command.iter().chain(&container.args);
    lists.flatten().map(String::as_str)
}

fn variable<'a>(container: &'a Container, flag: &str) -> Option<&'a str> {
    let name = format!("PODTAILOR_{}", flag.to_uppercase().replace('-', "_"));
    let variable = container.env.iter().flatten().rfind(|it| it.name == name)?;
    variable.value.as_deref()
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
    fn flags_are_read_in_each_spelling_and_win_over_variables() {
        let settings = settings(
            "
containers:
- {name: proxy, args: [--caches]}
- name: podtailor
  args: [serve, --rules-namespace, a, '--rules-namespace=b,c', --lease-other=x]
  env:
  - {name: PODTAILOR_RULES_NAMESPACE, value: ignored}
  - {name: PODTAILOR_RUNNER_NAMESPACE, value: 'd,e'}
  - {name: PODTAILOR_HEADROOM, value: 'true'}",
        );
        assert_eq!(settings.rules_namespaces, ["a", "b", "c"]);
        assert_eq!(settings.runner_namespaces, ["d", "e"]);
        assert_eq!(settings.lease, "podtailor");
        assert!(settings.headroom && !settings.caches);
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
