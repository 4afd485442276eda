//! Regular expressions in RE2's syntax, where `\d`, `\w`, `\s` and `\b` are ASCII.

use std::{cell::RefCell, collections::HashMap};

use anyhow::{Result, anyhow, bail, ensure};
use regex::Regex;

use super::scalar::{
    FunctionSet,
    Parameter::{Integer, Text},
};

const MAX_CACHED_REGEXES: usize = 64;

/// Defines `regex_pattern`, and the functions that take its result as their second argument.
pub fn define_functions(functions: &mut FunctionSet) {
    functions.define_fallible("regex_pattern", &[Text, Text], |row| {
        translate_pattern(row.text(0), row.text(1)).map(Some)
    });
    functions.define_fallible("regexp_matches", &[Text, Text], |row| {
        with_regex(row.text(1), |regex| Ok(regex.is_match(row.text(0))))
    });
    functions.define_fallible("regexp_extract", &[Text, Text, Integer], |row| {
        with_regex(row.text(1), |regex| {
            let group = usize::try_from(row.integer(2))?;
            let found = regex.captures(row.text(0)).and_then(|captures| captures.get(group));
            Ok(found.map_or("", |found| found.as_str()).to_owned())
        })
    });
    functions.define_fallible("regexp_extract_all", &[Text, Text, Integer], |row| {
        with_regex(row.text(1), |regex| {
            let group = usize::try_from(row.integer(2))?;
            check_group(regex, group)?;
            let matches = regex.captures_iter(row.text(0));
            Ok(matches
                .map(|captures| Some(captures.get(group)?.as_str().to_owned()))
                .collect::<Vec<_>>())
        })
    });
    functions.define_fallible("regexp_split_to_array", &[Text, Text], |row| {
        with_regex(row.text(1), |regex| {
            ensure!(!regex.is_match(""), "the separator `{regex}` matches empty text");
            Ok(regex.split(row.text(0)).map(|part| Some(part.to_owned())).collect::<Vec<_>>())
        })
    });
    functions.define_fallible("regexp_replace", &[Text, Text, Text, Text], |row| {
        with_regex(row.text(1), |regex| {
            let replacement = translate_replacement(regex, row.text(2))?;
            // A limit of 0 replaces every match.
            let limit = if row.text(3).contains('g') { 0 } else { 1 };
            Ok(regex.replacen(row.text(0), limit, replacement).into_owned())
        })
    });
}

/// Calls `apply` with the compiled `pattern`, which each thread compiles once.
fn with_regex<T>(pattern: &str, apply: impl FnOnce(&Regex) -> Result<T>) -> Result<Option<T>> {
    thread_local! {
        static CACHE: RefCell<HashMap<String, Regex>> = RefCell::default();
    }
    CACHE.with_borrow_mut(|cache| {
        if let Some(regex) = cache.get(pattern) {
            return apply(regex).map(Some);
        }
        let regex = Regex::new(pattern).map_err(|error| {
            let message = error.to_string();
            let cause = message.rsplit("error: ").next().unwrap_or_default();
            anyhow!("invalid regular expression `{pattern}`: {cause}")
        })?;
        if cache.len() == MAX_CACHED_REGEXES {
            cache.clear();
        }
        apply(cache.entry(pattern.to_owned()).or_insert(regex)).map(Some)
    })
}

fn check_group(regex: &Regex, group: usize) -> Result<()> {
    ensure!(group < regex.captures_len(), "the regular expression `{regex}` has no group {group}");
    Ok(())
}

/// Rewrites `pattern` and its `options` letters in the syntax of the `regex` crate.
fn translate_pattern(pattern: &str, options: &str) -> Result<String> {
    let mut translated = String::new();
    for option in options.chars() {
        translated.push_str(match option {
            'i' => "(?i)",
            'c' => "(?-i)",
            's' => "(?s)",
            'm' | 'n' | 'p' => "(?-s)",
            'g' | 'l' => "",
            _ => bail!("unknown regular expression option `{option}`"),
        });
    }
    if options.contains('l') {
        return Ok(translated + &regex::escape(pattern));
    }
    let mut is_in_class = false;
    let mut rest = pattern;
    while let Some(character) = rest.chars().next() {
        let length = match character {
            '\\' => 1 + rest[1..].chars().next().map_or(0, char::len_utf8),
            '[' if is_in_class && rest.starts_with("[:") => {
                rest.find(":]").map_or(1, |end| end + 2)
            }
            // A `]` at the start of a class is one of its members.
            '[' if !is_in_class && rest.starts_with("[]") => 2,
            '[' if !is_in_class && rest.starts_with("[^]") => 3,
            _ => character.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        translated.push_str(match token {
            r"\d" => "[0-9]",
            r"\D" => "[^0-9]",
            r"\w" => "[[:word:]]",
            r"\W" => "[[:^word:]]",
            r"\s" => r"[\t\n\f\r ]",
            r"\S" => r"[^\t\n\f\r ]",
            r"\b" => r"(?-u:\b)",
            r"\B" => r"(?-u:\B)",
            r"\<" => "<",
            r"\>" => ">",
            "[" if is_in_class => r"\[",
            "&" => r"\&",
            "~" => r"\~",
            _ => token,
        });
        is_in_class = if is_in_class { token != "]" } else { character == '[' };
    }
    Ok(translated)
}

/// Rewrites `\1` in `replacement` as `${1}`, and escapes `$`.
fn translate_replacement(regex: &Regex, replacement: &str) -> Result<String> {
    let mut translated = String::new();
    let mut characters = replacement.chars();
    while let Some(character) = characters.next() {
        match character {
            '$' => translated.push_str("$$"),
            '\\' => match characters.next() {
                Some('\\') => translated.push('\\'),
                Some(digit @ '0'..='9') => {
                    check_group(regex, digit as usize - '0' as usize)?;
                    translated.extend(['$', '{', digit, '}']);
                }
                _ => bail!("in the replacement `{replacement}`, `\\` must precede a digit or `\\`"),
            },
            _ => translated.push(character),
        }
    }
    Ok(translated)
}
