//! Reads the files that people write, however their editor saved them, and the JSON that models do.

mod cache;
mod settings;
mod text;
mod words;

pub use cache::cache_folder;
pub use settings::Settings;
pub use text::{decode, decode_log, read_text};
pub use words::json_in;

/// The known name that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name))
        .filter(|(similarity, _)| *similarity > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// A remedy for an unknown name: the nearest known one, or else the choices.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 25;
    let known: Vec<&str> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None if known.len() > MOST_LISTED => {
            format!("choose from {}, ...", known[..MOST_LISTED].join(", "))
        }
        None => format!("choose from {}", known.join(", ")),
    }
}
