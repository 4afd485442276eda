//! Instructions that are said twice, that disagree, or that say nothing.

use std::{collections::BTreeSet, sync::LazyLock};

use anyhow::Result;
use factory_agent::Harness;
use factory_stats::sequential::Metric;
use factory_store::Store;
use regex::Regex;
use strum::Display;

use crate::{Analyst, Author, Change, Idea, Principle, Proposal, subject::Subject};

/// The share of their words that two sentences must have in common.
const ALIKE: f64 = 0.75;
const DENIALS: [&str; 7] = ["never", "not", "dont", "avoid", "no", "mustnt", "cannot"];
const FILLERS: [&str; 21] = [
    "a", "an", "the", "you", "your", "to", "do", "always", "must", "should", "please", "any",
    "all", "it", "is", "are", "be", "of", "and", "make", "sure",
];

static VAGUE: LazyLock<Regex> = LazyLock::new(|| {
    let phrases = "be (very )?(careful|thorough|helpful|smart|diligent)|(do|try) your best|use (your best|good|common) (judge?ment|sense)|(follow|use) best practices|write (good|clean|high.quality) code|(act|respond) appropriately|think (hard|carefully)";
    Regex::new(&format!(r"(?i)\A(please |always )?({phrases})( and ({phrases}|\w+))?[.!]?\z"))
        .expect("it is valid")
});

#[derive(Clone, Copy, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Duplicated,
    Contradictory,
    Vague,
    /// Whatever an analyst found.
    Reviewed,
}

pub struct Flaw {
    pub kind: Kind,
    pub place: String,
    pub proposal: Proposal,
}

struct Sentence<'a> {
    path: &'a str,
    line: usize,
    text: &'a str,
    /// The line with its end, if the sentence is all that it holds.
    alone: Option<&'a str>,
    words: BTreeSet<String>,
    denies: bool,
    /// Within a template's `if`, so it may never meet another.
    is_conditional: bool,
}

fn tags(line: &str, name: &str) -> i64 {
    line.split("{%")
        .skip(1)
        .filter(|tag| tag.trim_start_matches(['-', '+', ' ']).starts_with(name))
        .count() as i64
}

/// Of the texts that are in every request.
fn sentences(harness: &Harness) -> Vec<Sentence<'_>> {
    let is_prompt = |path: &str| {
        ["system.j2", "task.j2"].contains(&path)
            || (path.starts_with("files/")
                && [".md", ".md.j2", ".txt"].iter().any(|end| path.ends_with(end)))
    };
    let mut found = Vec::new();
    for (path, text) in harness.files.iter().filter(|(path, _)| is_prompt(path)) {
        let (mut depth, mut is_code) = (0, false);
        for (at, line) in text.split_inclusive('\n').enumerate() {
            depth += tags(line, "if") - tags(line, "endif");
            is_code ^= line.starts_with("```");
            let prose = line.trim().trim_start_matches(['-', '*', ' ']);
            for text in prose
                .split_inclusive(". ")
                .map(str::trim)
                .filter(|text| !is_code && !text.contains("{%") && !text.starts_with(['#', '`']))
            {
                let words = text.split_whitespace().map(|word| {
                    word.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "")
                });
                let (denials, words): (BTreeSet<_>, _) = words
                    .filter(|word| !word.is_empty() && !FILLERS.contains(&word.as_str()))
                    .partition(|word| DENIALS.contains(&word.as_str()));
                found.push(Sentence {
                    path,
                    line: at + 1,
                    text,
                    alone: (text == prose).then_some(line),
                    words,
                    denies: !denials.is_empty(),
                    is_conditional: depth > 0,
                });
            }
        }
    }
    found
}

/// Without the sentence.
fn removal(harness: &Harness, sentence: &Sentence) -> Result<Change> {
    let whole = &harness.files[sentence.path];
    let edited =
        |(at, line): (usize, &str)| match (at + 1 == sentence.line, line.rfind(sentence.text)) {
            (true, _) if sentence.alone.is_some() => String::new(),
            (true, Some(start)) if line[start + sentence.text.len()..].trim().is_empty() => {
                format!("{}\n", line[..start].trim_end())
            }
            (true, Some(start)) => {
                format!("{}{}", &line[..start], line[start + sentence.text.len()..].trim_start())
            }
            _ => line.to_owned(),
        };
    Change::of_edits(
        harness,
        [[
            sentence.path,
            whole,
            &whole.split_inclusive('\n').enumerate().map(edited).collect::<String>(),
        ]],
    )
}

pub async fn lint(
    store: &Store,
    harness: Harness,
    analyst: Option<&Analyst<'_>>,
) -> Result<Vec<Flaw>> {
    let selector = format!("harness={}", factory_query::literal(&harness.name));
    let latest = |snapshot: &factory_store::Snapshot| {
        let graded = factory_query::Selection::new(snapshot, Some(&selector))
            .and_then(|own| own.and("outcome={passed,failed}"));
        graded.map_or(Ok(Vec::new()), |graded| graded.newest(0, 1))
    };
    let mut trials = Vec::new();
    if let Some(trial) = store.read(latest).await?.first() {
        trials.extend(
            Subject::as_it_ran(store, trial).await?.into_iter().flat_map(|subject| subject.trials),
        );
    }
    let (subject, mut flaws) = (Subject { harness, trials }, Vec::new());
    let sentences = sentences(&subject.harness);
    for (at, sentence) in sentences.iter().enumerate() {
        let is_alike = |other: &&Sentence| {
            let shared = sentence.words.intersection(&other.words).count();
            shared >= 2
                && shared as f64 >= ALIKE * sentence.words.union(&other.words).count() as f64
                && !other.is_conditional
        };
        let (kind, hypothesis) = match sentences[..at].iter().find(is_alike) {
            Some(other) if other.denies == sentence.denies => (
                Kind::Duplicated,
                format!("{}:{} says the same, so this only costs tokens.", other.path, other.line),
            ),
            Some(other) => (
                Kind::Contradictory,
                format!(
                    "{}:{} says \"{}\" A model that is told both follows either; decide which should stay.",
                    other.path, other.line, other.text
                ),
            ),
            None if VAGUE.is_match(sentence.text) => (
                Kind::Vague,
                "It names nothing to do or to leave, so it only costs tokens.".to_owned(),
            ),
            None => continue,
        };
        let idea = Idea {
            title: format!("Remove \"{:.80}\"", sentence.text),
            hypothesis,
            principle: Some(Principle::BudgetEveryToken),
            metric: Some(Metric::Cost),
            expected: None,
            risk: Some("A weaker model may have needed it.".to_owned()),
        };
        let proposal = subject
            .proposal(Author::Rules, idea, removal(&subject.harness, sentence)?, None)?
            .keep(store)
            .await?;
        flaws.push(Flaw { kind, place: format!("{}:{}", sentence.path, sentence.line), proposal });
    }
    if let Some(analyst) = analyst {
        let flaw = |proposal: Proposal| Flaw {
            kind: Kind::Reviewed,
            place: proposal.change.paths().collect::<Vec<_>>().join(" "),
            proposal,
        };
        flaws.extend(analyst.review(&subject).await?.into_iter().map(flaw));
    }
    Ok(flaws)
}
