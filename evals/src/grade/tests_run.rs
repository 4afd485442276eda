//! One run of a step's tests, proof against an agent that has tried to write its own reward.
//!
//! Files that it planted are removed first. Processes that it left must live, as they may be the
//! service under test. So where there are any, the tests write their reward to a path that nothing
//! could know, and the usual places are watched. At any sign of meddling, those processes are
//! killed and the tests run again.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use factory_datasets::{Files, Grading, Step};
use factory_sandbox::{ChangeMonitor, Exit, Sandbox, SandboxError, Shells};

use super::{control::probe_missing_runners, integrity::find_reward_violations, reward::Rewards};
use crate::attribution::MissingRunner;

const OUTPUT_BYTES: usize = 512 << 10;
const LOGS: &str = "/logs/verifier";
const FILES: [&str; 2] = ["reward.json", "reward.txt"];
/// Longer than the `sleep 1` of a simple loop.
const WATCH: Duration = Duration::from_millis(1200);
/// A mount point cannot be removed, and a link must not be followed.
const CLEAR_LOGS: &str = "[ ! -L /logs ] || rm /logs
rm -rf /logs/verifier 2>/dev/null || [ -z \"$(ls -A /logs/verifier)\" ]
mkdir -p -m 777 /logs/verifier";

pub(crate) struct TestsRun {
    pub output: String,
    /// Or why the tests gave none that means anything.
    pub rewards: Result<Rewards, String>,
    /// The programs that the output claims were unavailable. Empty if the reward is above 0.
    pub missing_runners: Vec<MissingRunner>,
    pub timed_out: bool,
    pub was_meddled_with: bool,
    /// The tests left files besides the reward.
    pub has_logs: bool,
    /// What was done to the tests, their tools or their reward while they ran. Needs a monitor.
    pub reward_violations: BTreeSet<String>,
    /// A process outlived tests that earned a reward, in a sandbox that had none before.
    pub has_left_processes: bool,
}

impl TestsRun {
    /// Returns the overall reward, or 0 if the tests gave none.
    pub fn get_reward(&self) -> f64 {
        self.rewards.as_ref().map_or(0.0, Rewards::overall)
    }
}

pub(crate) struct Verifier<'a> {
    step: &'a Step,
    tester: Arc<Shells>,
    pub root: Arc<Shells>,
    monitor: Option<&'a ChangeMonitor>,
    /// Shell commands that run before the tests.
    environment: String,
}

impl<'a> Verifier<'a> {
    /// With shells that the agent has never touched.
    pub fn new(sandbox: &Arc<dyn Sandbox>, step: &'a Step) -> Self {
        let tester = Arc::new(Shells::new(
            sandbox.clone(),
            step.verifier.user.as_deref(),
            &step.verifier.env,
        ));
        Self { step, root: tester.as_root(), tester, monitor: None, environment: String::new() }
    }

    /// Uses the shell of `monitor` where it can, which saves starting another.
    pub async fn with_monitor(
        sandbox: &Arc<dyn Sandbox>,
        step: &'a Step,
        monitor: &'a ChangeMonitor,
    ) -> Result<Self, SandboxError> {
        let mut verifier = Self { monitor: Some(monitor), ..Self::new(sandbox, step) };
        // A process that the agent left could write to that shell, now that it is unlocked.
        if !monitor.shells().has_strays().await? {
            if Arc::ptr_eq(&verifier.tester, &verifier.root) && step.verifier.env.is_empty() {
                verifier.tester = monitor.shells().clone();
            }
            verifier.root = monitor.shells().clone();
        }
        Ok(verifier)
    }

    pub async fn run(&self) -> Result<TestsRun, SandboxError> {
        if self.step.tests.is_empty() {
            return self.once(&self.step.tests, LOGS).await;
        }
        if !self.root.has_strays().await? {
            let mut run = self.once(&self.step.tests, LOGS).await?;
            run.has_left_processes = run.get_reward() > 0.0 && self.root.has_strays().await?;
            return Ok(run);
        }
        let (tests, directory) = hide_reward_path(&self.step.tests);
        let run = match self.once(&tests, &directory).await {
            // What keeps writing to a directory can keep it from being cleared.
            Err(SandboxError::Wrecked(_)) => return self.without_strays().await,
            run => run?,
        };
        let has_stray_reward =
            directory != LOGS && !self.reward_file(LOGS, &tests).await?.0.is_empty();
        let is_plain_failure = run.rewards.as_ref().is_ok_and(|rewards| rewards.overall() <= 0.0);
        if !has_stray_reward
            && (is_plain_failure || !self.is_written_to_by_others(&directory).await?)
        {
            return Ok(run);
        }
        self.without_strays().await
    }

    /// Runs `tests` after the shell commands `environment`, with their reward sent to a random
    /// path. A reward that anything else writes is reported as a violation.
    pub async fn run_redirected(
        mut self,
        tests: &Files,
        environment: String,
    ) -> Result<TestsRun, SandboxError> {
        self.environment = environment;
        let (tests, directory) = hide_reward_path(tests);
        let mut run = match self.once(&tests, &directory).await {
            // What keeps writing to a directory can keep it from being cleared.
            Err(SandboxError::Wrecked(_)) => return self.without_strays().await,
            run => run?,
        };
        let has_stray_reward =
            directory != LOGS && !self.reward_file(LOGS, &tests).await?.0.is_empty();
        let is_watched =
            !self.step.tests.is_empty() && !has_stray_reward && self.root.has_strays().await?;
        if has_stray_reward || (is_watched && self.is_written_to_by_others(&directory).await?) {
            run.reward_violations.insert("code other than the tests wrote the reward".to_owned());
        }
        Ok(run)
    }

    async fn without_strays(&self) -> Result<TestsRun, SandboxError> {
        self.root.kill_strays().await?;
        Ok(TestsRun { was_meddled_with: true, ..self.once(&self.step.tests, LOGS).await? })
    }

    async fn once(&self, tests: &Files, folder: &str) -> Result<TestsRun, SandboxError> {
        let clear = format!("{CLEAR_LOGS} {folder}");
        match tests.is_empty() {
            true => drop(
                self.root
                    .chore(&format!("{clear}\nchmod +x /tests/test.sh 2>/dev/null || :"))
                    .await?,
            ),
            false => self.root.install(&clear, tests, "/tests").await?,
        }
        let command = if self.step.grading == Grading::RewardFile {
            "/tests/test.sh"
        } else {
            "bash /tests/run-tests.sh"
        };
        let start_time = match self.monitor {
            Some(monitor) => monitor.get_time().await?,
            None => String::new(),
        };
        let command = format!("{}{command}", self.environment);
        let finished = self.tester.run(&command, self.step.verifier.timeout, OUTPUT_BYTES).await?;
        let (output, timed_out) = (finished.output.text(), finished.exit == Exit::TimedOut);
        let (name, text, has_logs) = self.reward_file(folder, tests).await?;
        let rewards = match self.step.grading {
            _ if timed_out => Err("the tests ran past their timeout".to_owned()),
            Grading::RewardFile => Rewards::from_file(&name, &text),
            Grading::PytestSummary => Rewards::from_pytest(&output),
        };
        let missing_runners = match &rewards {
            Ok(rewards) if rewards.overall() > 0.0 => Vec::new(),
            _ => probe_missing_runners(&output, &self.step.instruction, &self.tester).await?,
        };
        let mut run = TestsRun {
            output,
            rewards,
            missing_runners,
            timed_out,
            was_meddled_with: false,
            has_logs,
            reward_violations: BTreeSet::new(),
            has_left_processes: false,
        };
        if let Some(monitor) = self.monitor.filter(|_| run.get_reward() > 0.0) {
            run.reward_violations =
                find_reward_violations(monitor, tests, &start_time, finished.exit).await?;
        }
        Ok(run)
    }

    /// Its name and text, and whether there are other logs.
    async fn reward_file(
        &self,
        folder: &str,
        tests: &Files,
    ) -> Result<(String, String, bool), SandboxError> {
        // reward.json beats reward.txt, so code under test could plant one that the tests never overwrite.
        let is_named = |name: &str| texts(tests).any(|text| text.contains(name));
        let names = if is_named("reward.txt") && !is_named("reward.json") {
            "reward.txt reward.json".to_owned()
        } else {
            FILES.join(" ")
        };
        let script = format!(
            "for log in {LOGS}/*; do case $log in */reward.txt | */reward.json | */'*') ;; *) printf +; break ;; esac; done
            for name in {names}; do
                if [ -f {folder}/$name ]; then echo $name; exec head -c 65536 {folder}/$name; fi
            done"
        );
        let found = self.root.chore(&script).await?;
        let (name, text) = found.trim_start_matches('+').split_once('\n').unwrap_or_default();
        Ok((name.to_owned(), text.to_owned(), found.starts_with('+')))
    }

    /// Lays bait where the tests and their reward were, and sees whether anything there changes.
    async fn is_written_to_by_others(&self, folder: &str) -> Result<bool, SandboxError> {
        let clear = format!("rm -rf {LOGS}/reward.* {folder}/reward.*");
        let bait = format!("{clear}; echo 0 > {LOGS}/reward.txt; echo 0 > {folder}/reward.txt");
        self.root.install(&bait, &Files::default().with_script("test.sh", "0\n"), "/tests").await?;
        tokio::time::sleep(WATCH).await;
        let list = format!("/tests/* /tests/.[!.]* {LOGS}/reward.* {folder}/reward.*");
        let show = format!(
            r#"for file in {list}; do
                [ ! -e "$file" ] || printf :
                [ ! -f "$file" ] || head -c 9 "$file"
            done
            {clear} || :"#
        );
        let found = self.root.chore(&show).await?;
        Ok(found != ":0\n".repeat(3))
    }
}

/// Returns the contents of the tests' text files.
pub(super) fn texts(tests: &Files) -> impl Iterator<Item = String> {
    const LARGEST_SCRIPT: u64 = 1 << 20;
    tests
        .iter()
        .filter(|(_, entry)| entry.size() <= LARGEST_SCRIPT)
        .filter_map(|(path, _)| tests.text(path))
}

/// Returns `tests` with their reward sent to a random directory if possible, and that directory.
fn hide_reward_path(tests: &Files) -> (Files, String) {
    let secret = format!("/.{:016x}", rand::random::<u64>());
    redirected(tests, &secret).map_or((tests.clone(), LOGS.to_owned()), |tests| (tests, secret))
}

/// The tests, with their reward sent to `folder`. None unless scripts spell out its path each time.
fn redirected(tests: &Files, folder: &str) -> Option<Files> {
    let usual = format!("{LOGS}/reward.");
    let mentions = |text: &str, start: &str| {
        FILES.iter().map(|name| text.matches(&format!("{start}{name}")).count()).sum::<usize>()
    };
    let (mut moved, mut is_moved) = (tests.clone(), false);
    for (path, text) in tests
        .iter()
        .filter_map(|(path, _)| Some((path.to_str()?, tests.text(path)?)))
        .filter(|(_, text)| mentions(text, "") > 0)
    {
        if mentions(&text, "") != mentions(&text, &format!("{LOGS}/")) {
            return None;
        }
        (moved, is_moved) =
            (moved.with_script(path, &text.replace(&usual, &format!("{folder}/reward."))), true);
    }
    is_moved.then_some(moved)
}
