//! The canonical text of the `limits` column.

/// Formats the limits that are set as `name=value`, sorted by name and separated by spaces.
///
/// Returns `None` if no limit is set. The text has no comma, so a selector can match it.
pub fn format_limits<'a>(
    limits: impl IntoIterator<Item = (&'a str, Option<f64>)>,
) -> Option<String> {
    let mut terms: Vec<String> =
        limits.into_iter().filter_map(|(name, value)| Some(format!("{name}={}", value?))).collect();
    terms.sort();
    (!terms.is_empty()).then(|| terms.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_limits_sorts_names_and_omits_unset_limits() {
        let limits = [("max_turns", Some(1.0)), ("max_tokens", None), ("max_cost", Some(0.5))];
        assert_eq!(format_limits(limits).as_deref(), Some("max_cost=0.5 max_turns=1"));
        assert_eq!(format_limits([("max_turns", None)]), None);
    }
}
