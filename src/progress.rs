//! Everything on stderr: bars on a terminal, and plain lines elsewhere.

use std::{
    collections::HashSet,
    io::{Write, stderr},
    sync::Mutex,
    time::{Duration, Instant},
};

use factory_evals::Notice;
use factory_records::{Cause, Outcome, Trial};
use factory_reports::printable;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

const LINE_EVERY: Duration = Duration::from_secs(15);
const MOST_PROBLEMS_SHOWN: usize = 20;

/// A closed stderr must not end a run, as `eprintln!` would.
pub fn tell(text: &str) {
    let _ = writeln!(stderr(), "{}", printable(text));
}

pub struct Progress {
    run: String,
    bars: MultiProgress,
    images: ProgressBar,
    trials: ProgressBar,
    tally: Mutex<Tally>,
}

struct Tally {
    passed: u64,
    failed: u64,
    unmeasured: u64,
    running: u64,
    problems: HashSet<String>,
    last_line: Instant,
}

impl Progress {
    pub fn new(run: &str) -> Self {
        let bars = MultiProgress::new();
        let bar = |name: &'static str| {
            let style = ProgressStyle::with_template(
                "{prefix:6} {bar:28} {pos}/{len} {elapsed} {wide_msg}",
            );
            let bar = bars.add(
                ProgressBar::no_length().with_prefix(name).with_finish(ProgressFinish::AndClear),
            );
            bar.set_style(style.expect("the template is fixed"));
            bar.enable_steady_tick(Duration::from_millis(250));
            bar
        };
        let tally = Tally {
            passed: 0,
            failed: 0,
            unmeasured: 0,
            running: 0,
            problems: HashSet::new(),
            last_line: Instant::now(),
        };
        Self {
            run: run.to_owned(),
            images: bar("images"),
            trials: bar("trials"),
            bars,
            tally: Mutex::new(tally),
        }
    }

    pub fn notice(&self, notice: Notice) {
        let mut tally = self.tally.lock().unwrap();
        match notice {
            Notice::BudgetReached => {
                self.say("The budget is reached. --resume with a higher --budget goes on.")
            }
            Notice::Planned { attempts, images, most_at_once } => {
                self.say(&format!(
                    "Run {}: {attempts} trials, up to {most_at_once} at a time",
                    self.run
                ));
                self.trials.set_length(attempts as u64);
                self.images.set_length(images as u64);
            }
            Notice::ImageReady => {
                self.images.inc(1);
                if Some(self.images.position()) == self.images.length() {
                    self.images.finish_and_clear();
                }
            }
            Notice::Started => tally.running += 1,
            Notice::Ended { trial, was_started, will_retry } => {
                tally.running -= u64::from(was_started);
                self.report_problem(&mut tally, trial, will_retry);
                if !will_retry {
                    self.trials.inc(1);
                    *match trial.outcome {
                        Some(Outcome::Passed) => &mut tally.passed,
                        Some(Outcome::Failed) => &mut tally.failed,
                        _ => &mut tally.unmeasured,
                    } += 1;
                }
            }
        }
        let Tally { passed, failed, unmeasured, running, .. } = *tally;
        let summary =
            format!("{passed} passed, {failed} failed, {unmeasured} unmeasured, {running} running");
        if self.bars.is_hidden() && tally.last_line.elapsed() >= LINE_EVERY {
            let share =
                |bar: &ProgressBar| format!("{}/{}", bar.position(), bar.length().unwrap_or(0));
            let images = (!self.images.is_finished())
                .then(|| format!("; {} images ready", share(&self.images)));
            tell(&format!(
                "{} trials: {summary}{}",
                share(&self.trials),
                images.unwrap_or_default()
            ));
            tally.last_line = Instant::now();
        }
        self.trials.set_message(summary);
    }

    fn say(&self, text: &str) {
        self.bars.suspend(|| tell(text));
    }

    /// Each distinct problem once: an outage would otherwise fill the screen.
    fn report_problem(&self, tally: &mut Tally, trial: &Trial, will_retry: bool) {
        let flag = trial.flag.map(|flag| format!("flagged: {flag}"));
        let Some(cause) = trial.cause.map(|cause| cause.to_string()).or(flag) else { return };
        let Some(detail) = &trial.detail else { return };
        if trial.cause != Some(Cause::Cancelled)
            && tally.problems.len() < MOST_PROBLEMS_SHOWN
            && tally.problems.insert(detail.clone())
        {
            let next = if will_retry { ", retrying" } else { "" };
            self.say(&format!("{:.8} {} ({cause}{next}): {detail}", trial.trial_id, trial.task));
        }
    }
}
