use serde::de::DeserializeOwned;

/// The first JSON object in a model's words that has the right shape, or else what is wrong with the likeliest.
pub fn json_in<T: DeserializeOwned>(words: &str) -> Result<T, String> {
    let (mut rest, mut likeliest) = (words, None);
    for _ in 0..50 {
        let Some(start) = rest.find('{') else { break };
        rest = &rest[start..];
        let cause = match serde_json::Deserializer::from_str(rest).into_iter().next() {
            Some(Ok(found)) => return Ok(found),
            other => other.and_then(Result::err).map(|cause| cause.to_string()),
        };
        // An object within a faulty answer is not the answer.
        let mut whole =
            serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
        let length = match whole.next() {
            Some(Err(broken)) => {
                rest.split_inclusive('\n').take(broken.line() - 1).map(str::len).sum::<usize>()
                    + broken.column().saturating_sub(1)
            }
            _ => whole.byte_offset(),
        };
        likeliest = likeliest.max(Some((length, cause)));
        rest = &rest[rest.ceil_char_boundary(length.max(1))..];
    }
    let cause = likeliest.and_then(|(_, cause)| cause).ok_or("the answer holds no JSON object")?;
    Err(format!("the answer is not the JSON that was asked for: {cause:.400}"))
}
