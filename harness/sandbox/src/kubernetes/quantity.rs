//! Kubernetes' way of writing amounts, such as `500m` and `2Gi`.

pub(super) fn parse(text: &str) -> Option<f64> {
    if let Ok(plain) = text.parse() {
        return Some(plain);
    }
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic)?);
    let (letter, base) = suffix.strip_suffix('i').map_or((suffix, 1000_f64), |one| (one, 1024.0));
    let powers = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
    let power = powers.iter().position(|known| *known == letter.replace('K', "k"))? as i32 - 3;
    Some(number.parse::<f64>().ok()? * base.powi(power))
}

/// Whether a quota's refusal would stand even if nothing else used the quota.
pub(super) fn exceeds_whole_quota(refusal: &str) -> bool {
    let amounts = |heading: &str| -> Vec<f64> {
        let list = refusal.split(heading).nth(1).and_then(|rest| rest.split(' ').next());
        list.unwrap_or_default()
            .split(',')
            .filter_map(|one| parse(one.split_once('=')?.1))
            .collect()
    };
    amounts("requested: ").iter().zip(amounts("limited: ")).any(|(asked, most)| *asked > most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_kind_of_suffix() {
        let read = ["2", "500m", "1Ki", "3M", "2Gi", "1e3", "1x"].map(parse);
        let meant = [2.0, 0.5, 1024.0, 3e6, 2_147_483_648.0, 1000.0].map(Some);
        assert_eq!((&read[..6], read[6]), (&meant[..], None));
    }

    #[test]
    fn a_full_quota_is_not_a_small_one() {
        let refusal = |asked: &str| {
            format!(
                "exceeded quota: lab, requested: pods=1,requests.memory={asked}, used: pods=2,requests.memory=1Gi, limited: pods=2,requests.memory=1Gi"
            )
        };
        assert!(!exceeds_whole_quota(&refusal("1024Mi")));
        assert!(exceeds_whole_quota(&refusal("1025Mi")));
    }
}
