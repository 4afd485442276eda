//! Five invented families in four sizes.

/// The chance of each habit in any one conversation.
#[derive(Clone, Copy)]
pub(crate) struct Habits {
    pub repeats_failures: f64,
    pub stops_to_ask: f64,
    pub needs_long_output: f64,
}

pub struct SimModel {
    pub name: String,
    pub family: String,
    /// The one that its family is called on.
    pub protocol: &'static str,
    /// Invented dollars per million input tokens.
    pub input_price: f64,
    /// In log-odds of solving a task of middling difficulty.
    pub(crate) ability: f64,
    pub(crate) habits: Habits,
}

const FAMILIES: [(&str, &str, [f64; 3]); 5] = [
    ("aster", "anthropic", [0.05, 0.05, 0.05]),
    ("birch", "responses", [0.55, 0.05, 0.05]),
    ("cedar", "chat", [0.05, 0.65, 0.05]),
    ("dune", "gemini", [0.05, 0.05, 0.55]),
    ("ember", "chat", [0.25, 0.45, 0.05]),
];
const SIZES: [(&str, f64, f64); 4] =
    [("nano", -1.5, 0.1), ("mini", 0.0, 0.5), ("base", 1.5, 2.0), ("max", 3.0, 6.0)];

pub fn roster() -> Vec<SimModel> {
    let mut models = Vec::new();
    for (family, protocol, [repeats_failures, stops_to_ask, needs_long_output]) in FAMILIES {
        models.extend(SIZES.map(|(size, ability, input_price)| SimModel {
            name: format!("{family}-{size}"),
            family: family.to_owned(),
            protocol,
            input_price,
            ability,
            habits: Habits { repeats_failures, stops_to_ask, needs_long_output },
        }));
    }
    models
}
