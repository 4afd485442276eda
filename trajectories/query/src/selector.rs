//! `SEL`: a run's name, or `column=glob` terms joined by commas.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail, ensure};
use arrow::{
    array::{Array, AsArray, BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    compute::{and, and_not, cast, is_null, or},
    datatypes::{DataType, Float64Type, TimestampMillisecondType},
};
use factory_input::suggest;
use factory_records::{RunKind, Trial};
use factory_store::{Manifest, Mask, Snapshot, Table, TableFile, text_mask};
use globset::{GlobBuilder, GlobMatcher};

#[derive(Clone)]
struct Term {
    column: String,
    typed: String,
    glob: GlobMatcher,
    /// `model=PROVIDER/MODEL`, as `-m` takes it and reports print it.
    parts: Option<Box<[Term; 2]>>,
}

/// Some rows of `trials`.
#[derive(Clone)]
pub struct Selection<'a> {
    pub snapshot: &'a Snapshot<'a>,
    /// Those that may hold selected rows, oldest first.
    pub runs: Vec<&'a Manifest>,
    /// Those that are left out because no run is named.
    pub experiments: Vec<&'a Manifest>,
    terms: Vec<Term>,
    without: Option<Box<Self>>,
}

/// A glob that matches this text and no other.
pub fn literal(text: &str) -> String {
    let is_special = |letter| r"\*?[]{},".contains(letter);
    text.chars()
        .flat_map(|letter| is_special(letter).then_some('\\').into_iter().chain([letter]))
        .collect()
}

impl<'a> Selection<'a> {
    /// An experiment draws some tasks more often than others and copies its ties, so its trials are left out unless a run is named.
    pub fn new(snapshot: &'a Snapshot, selector: Option<&str>) -> Result<Self> {
        ensure!(
            !snapshot.manifests.is_empty(),
            "the store has no run yet\nhint: start one with `factory run`, or `factory import` one"
        );
        let selector = selector.unwrap_or_default();
        let parts = snapshot.find_run(selector).map_or_else(|| split(selector), |_| vec![selector]);
        let names_a_run = parts.iter().any(|part| {
            snapshot.find_run(part).is_some()
                || Term::parse(part).is_ok_and(|term| term.column == "run")
        });
        let (runs, experiments) = snapshot
            .manifests
            .iter()
            .partition(|one| names_a_run || one.run.kind != RunKind::Experiment);
        let mut selection = Self { snapshot, runs, experiments, terms: Vec::new(), without: None };
        for part in parts {
            match snapshot.find_run(part) {
                Some(named) => selection.runs.retain(|run| run.run.run == named.run.run),
                None => expanded(part)
                    .iter()
                    .try_for_each(|term| selection.narrow(Term::parse(term)?))?,
            }
        }
        Ok(selection)
    }

    pub fn of_runs(snapshot: &'a Snapshot, names: &[String]) -> Result<Self> {
        let runs = names.iter().map(|name| snapshot.run(name)).collect::<Result<_>>()?;
        Ok(Self { snapshot, runs, experiments: Vec::new(), terms: Vec::new(), without: None })
    }

    /// In these runs and no others, whatever the selector would match by now.
    pub(crate) fn pinned(snapshot: &'a Snapshot, selector: &str, names: &[String]) -> Result<Self> {
        let parts = split(selector).into_iter().filter(|_| snapshot.find_run(selector).is_none());
        let terms = parts
            .flat_map(expanded)
            .filter_map(|part| Term::parse(&part).ok())
            .filter(|term| term.column != "run");
        Ok(Self { terms: terms.collect(), ..Self::of_runs(snapshot, names)? })
    }

    fn narrow(&mut self, term: Term) -> Result<()> {
        if term.column != "run" {
            self.terms.push(term);
        } else if let Some(named) = self.snapshot.find_run(&term.typed) {
            self.runs.retain(|run| run.run.run == named.run.run);
        } else {
            let matches = |run: &Manifest| term.matches(&run.run.run);
            if !self.snapshot.manifests.iter().any(matches) {
                self.snapshot.run(&term.typed)?;
            }
            self.runs.retain(|run| matches(run));
        }
        Ok(())
    }

    /// With one more term.
    pub fn and(mut self, term: &str) -> Result<Self> {
        self.narrow(Term::parse(term)?)?;
        Ok(self)
    }

    pub fn without(self, other: &Self) -> Self {
        Self { without: Some(Box::new(other.clone())), ..self }
    }

    /// Returns whether a term selects trials by how they ended.
    pub(crate) fn filters_by_outcome(&self) -> bool {
        const COLUMNS: [&str; 5] = ["outcome", "cause", "detail", "reward", "rewards"];
        self.terms.iter().any(|term| COLUMNS.contains(&term.column.as_str()))
    }

    /// Returns whether a term selects tasks.
    pub(crate) fn filters_by_task(&self) -> bool {
        self.terms.iter().any(Term::is_on_task)
    }

    /// Returns the selection of the same trials' runs and configurations, on all of their tasks.
    pub(crate) fn remove_task_terms(&self) -> Self {
        let mut selection = self.clone();
        selection.terms.retain(|term| !term.is_on_task());
        selection
    }

    /// Returns whether the terms certainly allow the task with this name.
    pub(crate) fn allows_task(&self, name: &str) -> bool {
        let mut terms = self.terms.iter().filter(|term| term.is_on_task());
        terms.all(|term| term.column == "task" && term.matches(name))
    }

    pub(crate) fn columns(&self) -> Vec<&str> {
        let own = self.terms.iter().map(|term| term.column.as_str());
        let own = own.chain(
            self.terms.iter().filter(|term| term.parts.as_deref().is_some()).map(|_| "provider"),
        );
        own.chain(self.without.iter().flat_map(|other| other.columns())).collect()
    }

    /// For a batch of this run that holds `columns`.
    pub(crate) fn flags(&self, run: &Manifest, batch: &RecordBatch) -> Result<BooleanArray> {
        let mut flags = BooleanArray::from(BooleanBuffer::new_set(batch.num_rows()));
        for term in &self.terms {
            let mut own = term.flags(&batch[term.column.as_str()])?;
            if let Some([provider, model]) = term.parts.as_deref() {
                own = or(
                    &own,
                    &and(&provider.flags(&batch["provider"])?, &model.flags(&batch["model"])?)?,
                )?;
            }
            flags = and(&flags, &own)?;
        }
        let shares_run = |other: &&Self| other.runs.iter().any(|one| one.run.run == run.run.run);
        match self.without.as_deref().filter(shares_run) {
            Some(other) => Ok(and_not(&flags, &other.flags(run, batch)?)?),
            None => Ok(flags),
        }
    }

    /// None for every row.
    pub(crate) fn mask(&self, run: &Manifest, file: &TableFile) -> Result<Option<Mask>> {
        if self.terms.is_empty() && self.without.is_none() {
            return Ok(None);
        }
        let columns = [self.columns(), vec!["attempt"]].concat();
        file.columns(&columns)?.map(|batch| self.flags(run, &batch?).map(Some)).collect()
    }

    /// The selected trials of one run.
    pub fn trials_of(&self, run: &Manifest) -> Result<Vec<Trial>> {
        self.snapshot.gather([run], Table::Trials, |file| file.rows(self.mask(run, file)?.as_ref()))
    }

    /// Says why nothing was selected, and lists what exists.
    pub fn nothing(&self) -> anyhow::Error {
        let explain = || -> Result<()> {
            for term in self.terms.iter().filter(|term| !term.typed.is_empty()) {
                let values =
                    self.snapshot.gather(&self.snapshot.manifests, Table::Trials, |file| {
                        let mut distinct = BTreeSet::new();
                        for batch in file.columns(&[&term.column])? {
                            distinct.extend(texts(batch?.column(0))?.into_iter().flatten());
                        }
                        Ok(distinct.into_iter().collect())
                    })?;
                let values: BTreeSet<&str> = values.iter().map(String::as_str).collect();
                let Term { column, typed, .. } = term;
                if !values.iter().any(|value| term.matches(value)) {
                    bail!("no trial has {column}={typed}\nhint: {}", suggest(typed, values));
                }
            }
            Ok(())
        };
        explain().err().unwrap_or_else(|| {
            anyhow!(
                "no trial matches all of the selector\nhint: each term matches alone, so drop one"
            )
        })
    }
}

/// Names as reports print them: `harness=NAME@HASH` and `task=NAME@HASH` are two terms each.
fn expanded(term: &str) -> Vec<String> {
    let is_hash =
        |hash: &str| hash.len() >= 6 && hash.bytes().all(|digit| digit.is_ascii_hexdigit());
    let versioned =
        term.rsplit_once('@').filter(|(_, hash)| is_hash(hash)).zip(term.split_once('='));
    match versioned {
        Some(((named, hash), (column @ ("harness" | "task"), _))) => {
            vec![named.to_owned(), format!("{column}_hash={{,*:}}{hash}*")]
        }
        _ => vec![term.to_owned()],
    }
}

/// At the commas that are neither escaped nor in braces.
fn split(selector: &str) -> Vec<&str> {
    let (mut depth, mut is_escaped) = (0, false);
    let parts = selector.split(move |letter| {
        let is_plain = !std::mem::take(&mut is_escaped);
        match letter {
            '\\' => is_escaped = is_plain,
            '{' if is_plain => depth += 1,
            '}' if is_plain => depth -= 1,
            _ => {}
        }
        letter == ',' && is_plain && depth <= 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

impl Term {
    fn parse(text: &str) -> Result<Self> {
        let (column, typed) = text.split_once('=').unwrap_or(("run", text));
        let (column, typed) = (column.trim().to_lowercase(), typed.trim().to_owned());
        let columns = || Table::Trials.fields().iter().map(|field| field.name().as_str());
        ensure!(
            columns().any(|name| name == column),
            "`trials` has no column `{column}`\nhint: {}",
            suggest(&column, columns())
        );
        let glob = GlobBuilder::new(&typed)
            .case_insensitive(true)
            .backslash_escape(true)
            .empty_alternates(true)
            .build();
        let glob = glob.map_err(|cause| {
            anyhow!("`{typed}` is not a glob: {}\nhint: put \\ before a bracket or brace that is part of a name", cause.kind())
        })?;
        let parts =
            typed.split_once('/').filter(|_| column == "model").and_then(|(provider, model)| {
                Some(Box::new([
                    Self::parse(&format!("provider={provider}")).ok()?,
                    Self::parse(&format!("served_model={model}")).ok()?,
                ]))
            });
        Ok(Self { column, typed, glob: glob.compile_matcher(), parts })
    }

    fn is_on_task(&self) -> bool {
        matches!(self.column.as_str(), "task" | "task_hash" | "category")
    }

    fn matches(&self, value: &str) -> bool {
        value == self.typed || self.glob.is_match(value)
    }

    /// `COLUMN=`, with an empty glob, matches null.
    fn flags(&self, column: &dyn Array) -> Result<BooleanArray> {
        if self.typed.is_empty() {
            return Ok(is_null(column)?);
        }
        if let DataType::Dictionary(..) = column.data_type() {
            return Ok(text_mask(column, |value| self.matches(value)));
        }
        let flags: Vec<bool> = match self.typed.parse::<f64>() {
            Ok(wanted) if column.data_type().is_numeric() => {
                let numbers = cast(column, &DataType::Float64)?;
                numbers.as_primitive::<Float64Type>().iter().map(|n| n == Some(wanted)).collect()
            }
            _ => texts(column)?
                .iter()
                .map(|text| text.as_ref().is_some_and(|text| self.matches(text)))
                .collect(),
        };
        Ok(flags.into())
    }
}

fn texts(column: &dyn Array) -> Result<Vec<Option<String>>> {
    if let Some(instants) = column.as_primitive_opt::<TimestampMillisecondType>() {
        let text = |at| Some(jiff::Timestamp::from_millisecond(at?).ok()?.to_string());
        return Ok(instants.iter().map(text).collect());
    }
    let texts = cast(column, &DataType::Utf8)?;
    Ok(texts.as_string::<i32>().iter().map(|text| text.map(str::to_owned)).collect())
}
