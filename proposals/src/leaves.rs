//! A settings file, key by key.

use anyhow::{Context, Result};
use toml_edit::{DocumentMut, Item, TableLike};

/// A setting's path, and its value.
pub(crate) type Leaf = (Vec<String>, toml::Value);

pub(crate) fn newly_set(before: &str, after: &str) -> Result<Vec<Leaf>> {
    let old = leaves(&before.parse()?);
    Ok(leaves(&after.parse()?).into_iter().filter(|leaf| !old.contains(leaf)).collect())
}

pub(crate) fn leaves(table: &toml::Table) -> Vec<Leaf> {
    let of_entry = |(key, value): (&String, &toml::Value)| match value {
        toml::Value::Table(inner) => leaves(inner)
            .into_iter()
            .map(|(keys, value)| ([vec![key.clone()], keys].concat(), value))
            .collect(),
        value => vec![(vec![key.clone()], value.clone())],
    };
    table.iter().flat_map(of_entry).collect()
}

pub(crate) fn without_settings(text: &str, settings: &[Leaf]) -> Result<String> {
    /// Tables that it leaves empty go too.
    fn remove(table: &mut dyn TableLike, keys: &[String]) {
        let [key, rest @ ..] = keys else { return };
        if let Some(inner) = table.get_mut(key).and_then(Item::as_table_like_mut) {
            remove(inner, rest);
        }
        if table.get(key).and_then(Item::as_table_like).is_none_or(|inner| inner.is_empty()) {
            table.remove(key);
        }
    }
    let mut document: DocumentMut = text.parse()?;
    settings.iter().for_each(|(keys, _)| remove(document.as_table_mut(), keys));
    Ok(document.to_string())
}

/// Sets keys, and keeps the file's comments and layout.
pub(crate) fn with_settings(text: &str, settings: &[Leaf]) -> Result<String> {
    let mut document: DocumentMut = text.parse()?;
    for (keys, value) in settings {
        let mut item = document.as_item_mut();
        for key in keys {
            let table: &mut dyn TableLike = item
                .as_table_like_mut()
                .with_context(|| format!("`{key}` is not within a table"))?;
            let typed = table
                .iter()
                .map(|(typed, _)| typed)
                .find(|typed| typed.replace('-', "_").eq_ignore_ascii_case(key));
            let key = typed.unwrap_or(key).to_owned();
            let mut section = toml_edit::Table::new();
            section.set_implicit(true);
            item = table.entry(&key).or_insert(Item::Table(section));
        }
        let mut value: toml_edit::Value = value.to_string().parse()?;
        if let Some(old) = item.as_value() {
            *value.decor_mut() = old.decor().clone();
        }
        *item = Item::Value(value);
    }
    Ok(document.to_string())
}
