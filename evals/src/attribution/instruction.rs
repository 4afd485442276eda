//! Reads from a task's instruction whether the agent must provide a program. Pure.
//!
//! This is a heuristic for English text. In a live run, the reference solution covers what it misses.

const INSTALL_VERBS: &str = "install installing reinstall setup provision restore";
const BUILD_VERBS: &str = "write implement reimplement create build compile provide add";
/// Words before a verb that negate it or make it part of a command line.
const CANCELLING_WORDS: &str = "not never don't without pip npm uv go cargo gem make";
/// Words that end the verb's object.
const OBJECT_TERMINATORS: &str =
    "with using via in into for from to so then that which at as on by run use";
/// Words that can follow a program's name when the program itself is the object.
const PROGRAM_NOUNS: &str = "and or toolchain compiler sdk runtime interpreter version command \
    executable binary clone replacement tool utility globally system-wide";
const MAX_OBJECT_WORD_COUNT: usize = 8;

fn has_word(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Whether `instruction` asks to install or write a program that has one of the `names`.
pub(super) fn requests_program(instruction: &str, names: &[&str]) -> bool {
    let text = instruction.to_lowercase().replace("set up ", "setup ").replace(". ", "\n");
    text.split(['\n', ';', '!', '?']).any(|sentence| {
        let words: Vec<&str> = sentence.split_whitespace().map(normalize_word).collect();
        (0..words.len()).any(|index| is_request_at(&words, index, names))
    })
}

/// Removes punctuation, quotes and a directory.
fn normalize_word(word: &str) -> &str {
    let word = word.trim_matches(|character| "`'\"*(),:".contains(character));
    word.trim_end_matches(['.', '`', '"', '\'', ')']).rsplit('/').next().unwrap_or(word)
}

/// Whether `words[index]` is a verb whose object is one of the `names`.
fn is_request_at(words: &[&str], index: usize, names: &[&str]) -> bool {
    let verb = words[index];
    let preceding_words = &words[index.saturating_sub(1)..index];
    let is_cancelled = preceding_words.iter().any(|word| has_word(CANCELLING_WORDS, word))
        || ["no", "not"].iter().any(|negation| words[..index].ends_with(&[negation, "need", "to"]));
    if is_cancelled || !(has_word(INSTALL_VERBS, verb) || has_word(BUILD_VERBS, verb)) {
        return false;
    }
    let following_words = words[index + 1..].iter().copied();
    let object: Vec<&str> =
        following_words.take_while(|word| !has_word(OBJECT_TERMINATORS, word)).collect();
    let is_program_at = |name_index: usize| {
        // In "a Go program" and "make sure", the name is not the object.
        let ends_noun_phrase = object.get(name_index + 1).is_none_or(|next| {
            has_word(PROGRAM_NOUNS, next)
                || names.contains(next)
                || next.trim_start_matches('v').starts_with(|first: char| first.is_ascii_digit())
        });
        names.contains(&object[name_index]) && ends_noun_phrase
    };
    (0..object.len().min(MAX_OBJECT_WORD_COUNT)).any(is_program_at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn program_is_requested_only_as_object_of_install_or_build_verb() {
        let names = ["go", "golang", "make"];
        for (instruction, expected) in [
            ("Install Go.", true),
            ("You need to install Go 1.25 so that the tests build.", true),
            ("Fix the parser. Set up the Go toolchain in /usr/local.", true),
            ("Install git, golang and curl.", true),
            ("Write a minimal `make` clone.", true),
            ("Write a script called /usr/local/bin/make that reads a Makefile.", true),
            ("Build GNU make from source.", true),
            ("Write a Go program that sorts lines.", false),
            ("Write a parser in Go.", false),
            ("Do not install Go.", false),
            ("There is no need to install Go.", false),
            ("Go is installed. Fix the test.", false),
            ("Install the dependencies and make sure that it builds.", false),
            ("Build the project with make.", false),
        ] {
            assert_eq!(requests_program(instruction, &names), expected, "{instruction}");
        }
    }
}
