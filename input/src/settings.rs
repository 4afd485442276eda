use std::ops::Range;

use anyhow::{Error, Result, anyhow};
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

const MOST_ERRORS: usize = 20;

/// A TOML file whose errors name the line and the nearest valid key.
///
/// The types read from it must deny unknown fields: that is how it learns the valid ones.
#[derive(Clone)]
pub struct Settings<'a> {
    file: &'a str,
    text: &'a str,
    table: DeTable<'a>,
}

impl<'a> Settings<'a> {
    pub fn parse(file: &'a str, text: &'a str) -> Result<Self> {
        let mut settings = Self { file, text, table: DeTable::new() };
        settings.table = DeTable::parse(text)
            .map_err(|error| settings.error(&error, "correct the TOML syntax there"))?
            .into_inner();
        Ok(settings)
    }

    /// Removes `[section.NAME]` tables, and returns them by name.
    pub fn take_sections(&mut self, section: &str) -> Result<Vec<(String, Self)>> {
        let key = self.table.keys().find(|key| key.get_ref().eq_ignore_ascii_case(section));
        let Some(value) = key.cloned().and_then(|key| self.table.remove(&key)) else {
            return Ok(Vec::new());
        };
        let table_of = |value: &Spanned<DeValue<'a>>| {
            value.get_ref().as_table().cloned().ok_or_else(|| {
                let place = self.place(Some(value.span()));
                anyhow!("{place}: expected a table\nhint: write it as [{section}.NAME]")
            })
        };
        table_of(&value)?
            .iter()
            .map(|(name, value)| {
                Ok((name.get_ref().to_string(), Self { table: table_of(value)?, ..*self }))
            })
            .collect()
    }

    /// Lays another part of the same file over this one, key by key.
    pub fn overlay(&mut self, other: &Self) {
        merge(&mut self.table, &other.table);
    }

    /// An unknown key is an error.
    pub fn strict<T: DeserializeOwned>(self) -> Result<T> {
        self.read(None)
    }

    /// An unknown key is a warning.
    pub fn lenient<T: DeserializeOwned>(self, warnings: &mut Vec<String>) -> Result<T> {
        self.read(Some(warnings))
    }

    /// Drops each bad key and reads on, so that one message names them all.
    fn read<T: DeserializeOwned>(mut self, mut warnings: Option<&mut Vec<String>>) -> Result<T> {
        let mut errors = Vec::new();
        loop {
            let document = Deserializer::from(Spanned::new(0..0, self.table.clone()));
            let error = match T::deserialize(document) {
                Ok(value) if errors.is_empty() => return Ok(value),
                Ok(_) => break,
                // Perhaps the very key that was dropped.
                Err(error)
                    if error.message().starts_with("missing field") && !errors.is_empty() =>
                {
                    break;
                }
                Err(error) => error,
            };
            let (unknown, span) = (Unknown::of(error.message()), error.span().unwrap_or_default());
            let same = unknown.as_ref().and_then(Unknown::same_but_for_case);
            if same.is_some() && respell(&mut self.table, &span, same) {
                continue;
            }
            let place = self.place(Some(span.clone()));
            match (unknown, &mut warnings) {
                (None, _) => errors.push(self.error(&error, "correct that setting").to_string()),
                (Some(unknown), Some(warnings)) if unknown.is_key && same.is_none() => {
                    let nearest = crate::nearest(unknown.typed, unknown.known.iter().copied());
                    let remedy =
                        nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default();
                    warnings.push(format!("{place}: {} is ignored{remedy}", unknown.problem()));
                }
                (Some(unknown), _) => {
                    let remedy = crate::suggest(unknown.typed, unknown.known.iter().copied());
                    errors.push(format!("{place}: {}\nhint: {remedy}", unknown.problem()));
                }
            }
            if errors.len() >= MOST_ERRORS || !respell(&mut self.table, &span, None) {
                errors.extend(
                    errors
                        .is_empty()
                        .then(|| self.error(&error, "correct that setting").to_string()),
                );
                break;
            }
        }
        Err(anyhow!(errors.join("\n")))
    }

    fn error(&self, error: &toml::de::Error, remedy: &str) -> Error {
        let line = error.span().filter(|span| span.end > 0).map(|span| {
            let start = self.text[..span.start].rfind('\n').map_or(0, |at| at + 1);
            let line = self.text[start..].lines().next().unwrap_or_default();
            format!(" in `{}`", line.trim().chars().take(80).collect::<String>())
        });
        let (place, cause) = (self.place(error.span()), plainly(error.message().trim()));
        anyhow!("{place}: {cause}{}\nhint: {remedy}", line.unwrap_or_default())
    }

    fn place(&self, span: Option<Range<usize>>) -> String {
        let before = &self.text[..span.map_or(0, |span| span.start)];
        format!("{}:{}", self.file, before.matches('\n').count() + 1)
    }
}

/// Serde names what it expected by its Rust type.
fn plainly(message: &str) -> String {
    let Some((found, expected)) = message.rsplit_once(", expected ") else {
        return message.to_owned();
    };
    let expected = match expected {
        "u8" | "u16" | "u32" | "u64" | "usize" => "a whole number, 0 or more",
        "i32" | "i64" => "a whole number",
        "f32" | "f64" => "a number",
        "a boolean" => "true or false",
        "a sequence" => "a list in [brackets]",
        "a string" | "path string" => "text in quotes",
        "a map" => "a table",
        _ if expected.starts_with("a nonzero u") => "a whole number, 1 or more",
        _ if expected.starts_with("struct ") => "a table",
        _ => expected,
    };
    format!("{found}, expected {expected}")
}

/// A key or choice that serde did not know, and those that it would have taken.
struct Unknown<'m> {
    is_key: bool,
    typed: &'m str,
    known: Vec<&'m str>,
}

impl<'m> Unknown<'m> {
    fn of(message: &'m str) -> Option<Self> {
        let is_key = message.starts_with("unknown field");
        let mut quoted = message.split('`').skip(1).step_by(2);
        let typed = quoted.next()?;
        (is_key || message.starts_with("unknown variant")).then(|| Self {
            is_key,
            typed,
            known: quoted.collect(),
        })
    }

    fn same_but_for_case(&self) -> Option<&'m str> {
        let fold = |name: &str| name.trim().to_lowercase().replace('-', "_");
        self.known
            .iter()
            .copied()
            .find(|name| *name != self.typed && fold(name) == fold(self.typed))
    }

    fn problem(&self) -> String {
        format!("unknown {} `{}`", if self.is_key { "key" } else { "value" }, self.typed)
    }
}

/// Renames the key or string at `span`, or without a name drops the key or its value. False if it cannot.
fn respell(table: &mut DeTable, span: &Range<usize>, name: Option<&str>) -> bool {
    let is_here = |(key, value): &(&Spanned<_>, &Spanned<_>)| {
        key.span() == *span || (name.is_none() && value.span() == *span)
    };
    let Some(key) = table.iter().find(is_here).map(|(key, _)| key.clone()) else {
        return table.iter_mut().any(|(_, value)| respell_within(value, span, name));
    };
    if name.is_some_and(|name| table.contains_key(name)) {
        return false;
    }
    if let (Some(value), Some(name)) = (table.remove(&key), name) {
        table.insert(Spanned::new(key.span(), name.to_owned().into()), value);
    }
    true
}

fn respell_within(value: &mut Spanned<DeValue>, span: &Range<usize>, name: Option<&str>) -> bool {
    let here = value.span() == *span;
    match (value.get_mut(), name) {
        (DeValue::Table(table), _) => respell(table, span, name),
        (DeValue::Array(items), _) => items.iter_mut().any(|item| respell_within(item, span, name)),
        (DeValue::String(text), Some(name)) if here && text != name => {
            *text = name.to_owned().into();
            true
        }
        _ => false,
    }
}

fn merge<'a>(base: &mut DeTable<'a>, over: &DeTable<'a>) {
    for (key, value) in over {
        match (base.get_mut(key).map(Spanned::get_mut), value.get_ref()) {
            (Some(DeValue::Table(base)), DeValue::Table(over)) => merge(base, over),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct File {
        agent: Agent,
    }

    #[derive(Debug, Default, Deserialize, PartialEq)]
    #[serde(default, deny_unknown_fields)]
    struct Agent {
        timeout_sec: u32,
        network: Option<Network>,
    }

    #[derive(Debug, Deserialize, PartialEq)]
    #[serde(rename_all = "kebab-case")]
    enum Network {
        NoNetwork,
    }

    fn settings(text: &str) -> Settings<'_> {
        Settings::parse("a.toml", text).unwrap()
    }

    #[test]
    fn letter_case_does_not_change_the_result() {
        let typed = settings("[Agent]\nTimeout-Sec = 5\nnetwork = 'NO_NETWORK'");
        let agent = Agent { timeout_sec: 5, network: Some(Network::NoNetwork) };
        assert_eq!(typed.strict::<File>().unwrap(), File { agent });
    }

    #[test]
    fn one_key_spelled_twice_is_refused() {
        let typed = settings("[agent]\ntimeout_sec = 5\nTIMEOUT_SEC = 6");
        assert!(typed.strict::<File>().unwrap_err().to_string().starts_with("a.toml:3:"));
    }

    #[test]
    fn a_mistyped_key_names_its_line_and_the_nearest() {
        let text = "[agent]\n\ntimeout = 5\nnetwork = 'no-network'";
        assert_eq!(
            settings(text).strict::<File>().unwrap_err().to_string(),
            "a.toml:3: unknown key `timeout`\nhint: did you mean `timeout_sec`?"
        );
        let mut warnings = Vec::new();
        let file: File = settings(text).lenient(&mut warnings).unwrap();
        assert_eq!(file.agent.network, Some(Network::NoNetwork));
        assert_eq!(
            warnings,
            ["a.toml:3: unknown key `timeout` is ignored; did you mean `timeout_sec`?"]
        );
    }

    #[test]
    fn a_wrong_type_is_named_in_plain_words() {
        for (text, expected) in
            [("agent.timeout_sec = -1", "a whole number, 0 or more"), ("agent = 1", "a table")]
        {
            let error = settings(text).strict::<File>().unwrap_err().to_string();
            assert!(error.contains(&format!(", expected {expected} in `{text}`")), "{error}");
        }
    }

    #[test]
    fn an_overlay_replaces_only_its_own_keys() {
        let mut base = settings(
            "agent = { timeout_sec = 1, network = 'no-network' }\nfamily.x.agent.timeout_sec = 2",
        );
        let sections = base.take_sections("family").unwrap();
        base.overlay(&sections[0].1);
        let agent = Agent { timeout_sec: 2, network: Some(Network::NoNetwork) };
        assert_eq!(base.strict::<File>().unwrap(), File { agent });
    }
}
