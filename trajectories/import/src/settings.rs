//! Removes settings from a harness's identity, and finds those that split it into variants.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::{Variants, formats::harbor::identity, found::Found};

/// Removes each of `names` from the settings of every trial. A name is the whole dotted path of a
/// setting, such as `kwargs.trace_label`, or its end. Fails if a name matches no setting.
pub(crate) fn ignore_settings(trials: &mut [Found], names: &[String]) -> Result<()> {
    for name in names {
        let mut known_paths = BTreeSet::new();
        let mut is_matched = false;
        for found in trials.iter_mut() {
            known_paths.extend(flatten_settings(&found.settings).into_keys());
            if remove_setting(&mut found.settings, "", &format!(".{name}")) {
                found.settings = identity(&found.settings);
                found.has_ignored_settings = true;
                is_matched = true;
            }
        }
        ensure!(
            is_matched,
            "--ignore-setting {name} matches no setting of these trials\nhint: {}",
            factory_input::suggest(name, known_paths.iter().map(String::as_str))
        );
    }
    Ok(())
}

/// Removes the settings whose dotted path ends in `suffix`. Returns whether there was one.
fn remove_setting(settings: &mut Value, parent_path: &str, suffix: &str) -> bool {
    let mut is_removed = false;
    if let Value::Object(fields) = settings {
        fields.retain(|key, value| {
            let path = format!("{parent_path}.{key}");
            let is_match = path.ends_with(suffix);
            is_removed |= is_match || remove_setting(value, &path, suffix);
            !is_match
        });
    }
    is_removed
}

/// Returns each setting's value by its dotted path.
fn flatten_settings(settings: &Value) -> BTreeMap<String, &Value> {
    let mut values = BTreeMap::new();
    for (key, value) in settings.as_object().into_iter().flatten() {
        if value.is_object() {
            let nested = flatten_settings(value).into_iter();
            values.extend(nested.map(|(path, value)| (format!("{key}.{path}"), value)));
        } else {
            values.insert(key.clone(), value);
        }
    }
    values
}

/// Compares the settings of one harness, given by hash. Returns `None` if they are all equal.
pub(crate) fn find_variants(settings_by_hash: &BTreeMap<String, Value>) -> Option<Variants> {
    let variants: Vec<_> = settings_by_hash.values().map(flatten_settings).collect();
    let paths: BTreeSet<&String> = variants.iter().flat_map(BTreeMap::keys).collect();
    let differs = |path: &&String| {
        variants.iter().any(|variant| variant.get(*path) != variants[0].get(*path))
    };
    let settings: Vec<String> = paths.into_iter().filter(differs).cloned().collect();
    (!settings.is_empty()).then_some(Variants { count: variants.len(), settings })
}
