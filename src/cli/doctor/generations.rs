//! Kustomize's `configMapGenerator` gives each edit a new name. Until the old ConfigMap is deleted,
//! podtailor applies the rules of both.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::report::Finding;

/// Kustomize writes its hash with no vowels, and with no digits that look like them.
const HASH_CHARACTERS: &str = "2456789bcdfghkmt";
const HASH_LENGTH: usize = 10;

pub fn check(config_maps: &[impl ResourceExt]) -> Vec<Finding> {
    let mut families = BTreeMap::<_, Vec<_>>::new();
    for config_map in config_maps {
        let name = config_map.name_any();
        if let Some(stem) = stem(&name) {
            let family = (config_map.namespace().unwrap_or_default(), stem.to_owned());
            let generation = (config_map.creation_timestamp(), name);
            families.entry(family).or_default().push(generation);
        }
    }
    families.retain(|_, generations| generations.len() > 1);
    let findings = families.into_iter().map(|(family, mut generations)| {
        generations.sort();
        let (namespace, stem) = family;
        let names: Vec<_> = generations.into_iter().map(|(_, name)| name).collect();
        Finding::failure(
            format!(
                "{} generations of the ConfigMap {namespace}/{stem} are in force together, oldest \
                 first: {}",
                names.len(),
                names.join(", ")
            ),
            format!(
                "Delete all but the current one: kubectl delete configmap -n {namespace} NAME\n\
                 To keep one name from now on, set disableNameSuffixHash: true in the generator's \
                 options."
            ),
        )
    });
    findings.collect()
}

/// The name without Kustomize's hash, if it ends in one.
fn stem(name: &str) -> Option<&str> {
    let (stem, hash) = name.rsplit_once('-')?;
    let is_hash = hash.len() == HASH_LENGTH && hash.chars().all(|it| HASH_CHARACTERS.contains(it));
    is_hash.then_some(stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_of_ten_letters_is_not_a_hash() {
        assert_eq!(stem("team-rules-7b2f9tkm4g"), Some("team-rules"));
        assert_eq!(stem("team-production"), None);
        assert_eq!(stem("team-2456"), None);
    }
}
