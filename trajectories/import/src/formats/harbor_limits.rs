//! The `limits` column of a Harbor trial.

use factory_records::format_limits;
use serde_json::Value;

/// The name in `limits` of each override, and its JSON pointer in the trial's config.
const OVERRIDES: [(&str, &str); 8] = [
    ("agent_timeout_sec", "/agent/override_timeout_sec"),
    ("max_agent_timeout_sec", "/agent/max_timeout_sec"),
    ("verifier_timeout_sec", "/verifier/override_timeout_sec"),
    ("max_verifier_timeout_sec", "/verifier/max_timeout_sec"),
    ("override_cpus", "/environment/override_cpus"),
    ("override_memory_mb", "/environment/override_memory_mb"),
    ("override_storage_mb", "/environment/override_storage_mb"),
    ("override_gpus", "/environment/override_gpus"),
];

/// Returns the timeout multipliers and overrides in `config` that can change a trial's reward.
pub(super) fn read_limits(config: &Value) -> Option<String> {
    // A phase's own multiplier replaces the general one.
    let get_multiplier = |key: &str| {
        let multiplier = config[key].as_f64().or(config["timeout_multiplier"].as_f64());
        multiplier.filter(|multiplier| *multiplier != 1.0)
    };
    let mut limits = Vec::from(
        ["agent_timeout_multiplier", "verifier_timeout_multiplier"]
            .map(|key| (key, get_multiplier(key))),
    );
    if limits[0].1 == limits[1].1 {
        limits = vec![("timeout_multiplier", limits[0].1)];
    }
    limits.extend(
        OVERRIDES.map(|(name, pointer)| (name, config.pointer(pointer).and_then(Value::as_f64))),
    );
    format_limits(limits)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn equivalent_configs_have_equal_limits() {
        let cases = [
            (json!({"timeout_multiplier": 1.0, "environment": {"override_cpus": null}}), None),
            (json!({"timeout_multiplier": 2}), Some("timeout_multiplier=2")),
            (
                json!({"agent_timeout_multiplier": 2.0, "verifier_timeout_multiplier": 2.0}),
                Some("timeout_multiplier=2"),
            ),
            (
                json!({"timeout_multiplier": 2.0, "agent_timeout_multiplier": 1.0}),
                Some("verifier_timeout_multiplier=2"),
            ),
            (
                json!({"environment": {"override_memory_mb": 512, "override_cpus": 1}}),
                Some("override_cpus=1 override_memory_mb=512"),
            ),
        ];
        for (config, expected) in cases {
            assert_eq!(read_limits(&config).as_deref(), expected, "{config}");
        }
    }
}
