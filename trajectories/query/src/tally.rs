//! Counts and sums over trials. They are whole numbers, so the order of adding cannot change them.

use std::ops::AddAssign;

use arrow::{
    array::{Array, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray, RecordBatch},
    datatypes::{Float64Type, Int64Type},
};
use factory_stats::{Count, LogSample, Sample};
use factory_store::text_mask;

/// Dollars and seconds are added in billionths.
const FINE: f64 = 1e9;
const LOG_FINE: f64 = 1e8;

/// Over the trials that have the value.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub known: u64,
    total: i64,
}

impl Sum {
    fn add(&mut self, value: Option<i64>) {
        if let Some(value) = value {
            *self += Self { known: 1, total: value };
        }
    }

    pub fn total(self) -> Option<f64> {
        (self.known > 0).then_some(self.total as f64)
    }

    pub fn mean(self) -> Option<f64> {
        Some(self.total()? / self.known as f64)
    }
}

impl AddAssign for Sum {
    fn add_assign(&mut self, other: Self) {
        (self.known, self.total) =
            (self.known + other.known, self.total.saturating_add(other.total));
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    sum: Sum,
    squares: u128,
    /// Of the logarithms of the values above zero: how many, their sum and their squares'.
    logs: [i64; 3],
    /// The largest value, or 0.
    max: u64,
}

/// Returns the logarithm of an amount that is given in billionths.
fn compute_log(billionths: u64) -> f64 {
    f64::from((billionths as f32 / FINE as f32).ln())
}

impl Moments {
    fn add(&mut self, value: Option<i64>) {
        self.sum.add(value);
        let size = u128::from(value.unwrap_or(0).unsigned_abs());
        self.squares = self.squares.saturating_add(size * size);
        if size > 0 {
            let log = compute_log(size as u64);
            self.max = self.max.max(size as u64);
            let more = [1, (log * LOG_FINE) as i64, (log * log * LOG_FINE) as i64];
            self.logs = std::array::from_fn(|at| self.logs[at] + more[at]);
        }
    }

    fn logs(self) -> LogSample {
        let sample = Sample {
            count: self.logs[0] as u64,
            sum: self.logs[1] as f64 / LOG_FINE,
            squares: self.logs[2] as f64 / LOG_FINE,
        };
        LogSample { sample, max: compute_log(self.max) }
    }

    fn sample(self) -> Sample {
        let (count, sum) = (self.sum.known, self.sum.total as f64 / FINE);
        Sample { count, sum, squares: self.squares as f64 / (FINE * FINE) }
    }
}

impl AddAssign for Moments {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.max = self.max.max(other.max);
        self.squares = self.squares.saturating_add(other.squares);
        self.logs = std::array::from_fn(|at| self.logs[at] + other.logs[at]);
    }
}

/// The means are over measured trials, or over all of real use. Spend is over every try.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub planned: u64,
    pub measured: u64,
    pub passed: u64,
    /// The passes that have a flag, and so are no evidence for a decision.
    pub flagged: u64,
    /// The failures whose cause is `tampered`.
    pub tampered: u64,
    /// Trials of tasks that were found broken, which are in no other count.
    pub excluded: u64,
    pub simulated: bool,
    cost: Moments,
    seconds: Moments,
    /// Fresh and cached.
    pub input_tokens: Sum,
    pub output_tokens: Sum,
    pub requests: Sum,
    /// Of the trials that say how much was cached: that, and all their input.
    cache: [Sum; 2],
    /// Trials in the means whose cost is unknown, or only partly known.
    pub unknown_costs: u64,
    spend: Sum,
    estimated_spend: Sum,
    pub unknown_spends: u64,
    /// The sum of a scrambled number for each trial's task.
    task_marks: u64,
}

impl Tally {
    pub fn count(&self) -> Count {
        Count { passed: self.passed, measured: self.measured }
    }

    /// With the unmeasured as failed.
    pub fn strict_count(&self) -> Count {
        Count { passed: self.passed, measured: self.planned }
    }

    pub fn cost_usd(&self) -> Sample {
        self.cost.sample()
    }

    pub fn agent_seconds(&self) -> Sample {
        self.seconds.sample()
    }

    /// Of cost, and of time.
    pub(crate) fn logs(&self) -> [LogSample; 2] {
        [self.cost.logs(), self.seconds.logs()]
    }

    /// Whether both, from one scan, ran the same tasks in the same proportions.
    pub fn has_tasks_of(&self, other: &Self) -> bool {
        self.task_marks.wrapping_mul(other.planned) == other.task_marks.wrapping_mul(self.planned)
    }

    pub(crate) fn mark(&mut self, task: u32) {
        self.task_marks = self.task_marks.wrapping_add(
            (u64::from(task) + 1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
                .wrapping_pow(3),
        );
    }

    pub fn cache_share(&self) -> Option<f64> {
        Some(self.cache[0].total()? / self.cache[1].total().filter(|input| *input > 0.0)?)
    }

    /// Unknown if all that is known of it is nothing.
    pub fn spend_usd(&self) -> Option<f64> {
        (self.spend.total > 0 || self.unknown_spends == 0).then_some(self.spend.total as f64 / FINE)
    }

    /// Returns the estimated cost of unreported usage, which is not part of `spend_usd`.
    pub fn get_estimated_spend_usd(&self) -> f64 {
        self.estimated_spend.total as f64 / FINE
    }

    /// Moves its trials out of everything but the spend.
    pub(crate) fn exclude(&mut self) {
        let Self { simulated, spend, estimated_spend, unknown_spends, planned: excluded, .. } =
            *self;
        *self =
            Self { simulated, spend, estimated_spend, unknown_spends, excluded, ..Self::default() };
    }
}

impl AddAssign<&Self> for Tally {
    fn add_assign(&mut self, other: &Self) {
        self.planned += other.planned;
        self.measured += other.measured;
        self.passed += other.passed;
        self.flagged += other.flagged;
        self.tampered += other.tampered;
        self.excluded += other.excluded;
        self.simulated |= other.simulated;
        self.cost += other.cost;
        self.seconds += other.seconds;
        self.input_tokens += other.input_tokens;
        self.output_tokens += other.output_tokens;
        self.requests += other.requests;
        self.cache[0] += other.cache[0];
        self.cache[1] += other.cache[1];
        self.unknown_costs += other.unknown_costs;
        self.spend += other.spend;
        self.estimated_spend += other.estimated_spend;
        self.task_marks = self.task_marks.wrapping_add(other.task_marks);
        self.unknown_spends += other.unknown_spends;
    }
}

impl<'a> std::iter::Sum<&'a Self> for Tally {
    fn sum<I: Iterator<Item = &'a Self>>(all: I) -> Self {
        let mut total = Self::default();
        all.for_each(|tally| total += tally);
        total
    }
}

/// The columns of a batch of `trials` that a tally reads.
pub(crate) struct Figures<'a> {
    passed: BooleanArray,
    failed: BooleanArray,
    flagged: BooleanArray,
    tampered: BooleanArray,
    outcome: &'a dyn Array,
    simulated: &'a BooleanArray,
    fractions: [&'a PrimitiveArray<Float64Type>; 4],
    counts: [&'a PrimitiveArray<Int64Type>; 7],
}

const FRACTIONS: [&str; 4] = ["cost_usd", "agent_seconds", "inherited_usd", "estimated_cost_usd"];
const COUNTS: [&str; 7] = [
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "output_tokens",
    "requests",
    "unmetered_requests",
    "try_number",
];

fn at<T: ArrowPrimitiveType>(column: &PrimitiveArray<T>, row: usize) -> Option<T::Native> {
    column.is_valid(row).then(|| column.value(row))
}

impl<'a> Figures<'a> {
    pub fn columns() -> Vec<&'static str> {
        [&["outcome", "cause", "flag", "simulated"][..], &FRACTIONS, &COUNTS].concat()
    }

    pub fn of(batch: &'a RecordBatch) -> Self {
        let outcome = batch["outcome"].as_ref();
        Self {
            passed: text_mask(outcome, |text| text == "passed"),
            failed: text_mask(outcome, |text| text == "failed"),
            flagged: text_mask(batch["flag"].as_ref(), |_| true),
            tampered: text_mask(batch["cause"].as_ref(), |text| text == "tampered"),
            outcome,
            simulated: batch["simulated"].as_boolean(),
            fractions: FRACTIONS.map(|name| batch[name].as_primitive()),
            counts: COUNTS.map(|name| batch[name].as_primitive()),
        }
    }

    pub fn add(&self, row: usize, is_replaced: bool, to: &mut Tally) {
        let fine = |column| Some((at::<Float64Type>(column, row)? * FINE + 0.5) as i64);
        let [cost, seconds, inherited, estimated_cost] = self.fractions.map(fine);
        let [fresh, read, written, output, requests, unmetered, try_number] =
            self.counts.map(|column| at(column, row));
        let is_unknown = u64::from((cost.is_none() && try_number > Some(0)) || unmetered > Some(0));
        to.simulated |= self.simulated.value(row);
        to.spend.add(cost.map(|cost| cost - inherited.unwrap_or(0)));
        to.estimated_spend.add(estimated_cost);
        to.unknown_spends += is_unknown;
        if is_replaced {
            return;
        }
        let passed = self.passed.value(row);
        let is_measured = passed || self.failed.value(row);
        to.planned += 1;
        to.passed += u64::from(passed);
        to.flagged += u64::from(self.flagged.value(row));
        to.tampered += u64::from(self.tampered.value(row));
        to.measured += u64::from(is_measured);
        if is_measured || self.outcome.is_null(row) {
            let input = fresh.map(|fresh| fresh + read.unwrap_or(0) + written.unwrap_or(0));
            to.cost.add(cost);
            to.seconds.add(seconds);
            to.input_tokens.add(input);
            to.output_tokens.add(output);
            to.requests.add(requests.filter(|requests| *requests > 0));
            to.cache[0].add(read);
            to.cache[1].add(read.and(input));
            to.unknown_costs += is_unknown;
        }
    }
}
