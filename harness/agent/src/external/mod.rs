//! Another's agent: started inside the sandbox, and known only by what it asks of the gateway.

mod meter;
mod profile;
mod transcript;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::Result;
use factory_models::{Gateway, Model, Pass};
use factory_records::{Cause, Entry};
use factory_sandbox::{Command, Exit, Relay, SandboxError, Workplace, quote, write_script};
use futures::FutureExt;
pub(crate) use profile::ExternalSettings;
pub use profile::{External, Source};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::{
    meter::Meter,
    profile::{CONFIG_FOLDER, Launch, Setting},
};
use crate::{Ending, Limits, Report, clock::Clock, recorder::Log};

const CHORE_TIME: Duration = Duration::from_secs(60);
const LOGS: &str = "/logs/agent";
const TAIL_BYTES: usize = 1000;

/// One step of a trial.
pub struct Visit<'a> {
    /// Names the conversation to the provider.
    pub id: &'a str,
    pub agent: &'a External,
    /// The trial's own comes first.
    pub models: &'a [Arc<Model>],
    pub place: &'a dyn Workplace,
    pub instruction: &'a str,
    pub has_network: bool,
    pub limits: Limits,
    /// How many steps the trial already has.
    pub steps_before: u32,
    /// Asked before each request.
    pub may_spend: &'a (dyn Fn() -> bool + Sync),
}

impl Visit<'_> {
    pub async fn run(&self, out: &mut (dyn FnMut(Entry) + Send)) -> Report {
        let out = Mutex::new(out);
        let write = |entry| out.lock().unwrap()(entry);
        let (log, mut clock) = (Log::new(&write, self.steps_before), None);
        let (ending, detail) = match self.watch(&log, &mut clock).await {
            Ok((ending, detail)) => (Ok(ending), detail),
            Err(error) => (
                error
                    .downcast()
                    .map_or_else(|error| Ok(Ending::Crashed(format!("{error:#}"))), Err),
                None,
            ),
        };
        let [agent_time, waited] = clock.unwrap_or_default();
        Report {
            ending,
            detail,
            agent_time,
            waited,
            served_model: log.served_model(),
            last_words: String::new(),
        }
    }

    /// Sets `times` to the agent's, and to what it waited.
    async fn watch(
        &self,
        log: &Log<'_>,
        times: &mut Option<[Duration; 2]>,
    ) -> Result<(Ending, Option<String>)> {
        let pass = Pass {
            models: self.models.to_vec(),
            session: self.id.to_owned(),
            allows_web: self.has_network,
        };
        let Gateway { token, router, notes } = Gateway::open(pass);
        let relay = Relay::start(self.place, router).await?;
        let gateway = format!("http://127.0.0.1:{}", relay.port);
        let setting = Setting {
            gateway: &gateway,
            token: &token,
            workdir: self.place.workdir(),
            instruction: self.instruction,
        };
        let command = self
            .prepare(self.agent.launch(self.models.first().map(AsRef::as_ref), &setting)?)
            .await?;

        let (clock, stop, exited) =
            (Clock::start(), CancellationToken::new(), CancellationToken::new());
        let mut meter = Meter::new(self, log, &clock);
        let work = async {
            let finished = self
                .place
                .execute(Command::Theirs(&command), stop.cancelled().boxed(), TAIL_BYTES)
                .await;
            exited.cancel();
            finished
        };
        let (finished, cut_short) = tokio::join!(work, meter.follow(notes, &stop, &exited));
        *times = Some([meter.agent_time, clock.waited()]);
        let exit = finished?.exit;
        let (ending, why) = match (cut_short, meter.standing_fault.take(), exit) {
            // If its time ran out, that was while it backed off.
            (
                None | Some((Ending::CutShort(Cause::Timeout | Cause::Silent), _)),
                Some(fault),
                _,
            ) => {
                let detail = if fault.is_malformed() { self.last_words().await? } else { None };
                return Ok((Ending::Fault(fault), detail));
            }
            (Some((ending, why)), ..) => (ending, why),
            (.., Exit::Code(code @ 1..)) => {
                (Ending::CutShort(Cause::Crashed), format!("it exited with {code}"))
            }
            _ if meter.asked == 0 => (
                Ending::CutShort(Cause::NoRequest),
                "it exited without calling the gateway".to_owned(),
            ),
            _ if meter.did_nothing() => (
                Ending::CutShort(Cause::Idle),
                "it exited after one reply, with no tool call".to_owned(),
            ),
            _ => return Ok((Ending::Finished, None)),
        };
        let parts: Vec<String> =
            [why].into_iter().chain(meter.refusal.take()).chain(self.last_words().await?).collect();
        Ok((ending, Some(parts.join("; "))))
    }

    /// Writes its files, and gives the command that starts it.
    async fn prepare(
        &self,
        Launch { variables, files, instruction }: Launch,
    ) -> Result<String, SandboxError> {
        let path = format!("{CONFIG_FOLDER}.instruction");
        let mut script = format!(
            "set -e; rm -rf {CONFIG_FOLDER}; mkdir -p {CONFIG_FOLDER}; {}",
            write_script(&path, instruction.as_bytes())
        );
        for (name, text) in files {
            let file = format!("{CONFIG_FOLDER}/{name}");
            let folder = file.rsplit_once('/').unwrap_or_default().0;
            let mode = if text.starts_with("#!") { "755" } else { "644" };
            script += &format!(
                "\nmkdir -p {}; {}; chmod {mode} {}",
                quote(folder),
                write_script(&file, text.as_bytes()),
                quote(&file)
            );
        }
        let written = self
            .place
            .execute(Command::Own(&script), sleep(CHORE_TIME).boxed(), TAIL_BYTES)
            .await?;
        if written.exit != Exit::Code(0) {
            return Err(SandboxError::Outage(format!(
                "cannot write the agent's files: {}",
                written.output.text().trim()
            )));
        }
        let exports: String =
            variables.iter().map(|(name, value)| format!(" {name}={}", quote(value))).collect();
        let command = quote(&self.agent.settings.command);
        Ok(format!(
            "export FACTORY_INSTRUCTION={path}{exports}; exec <{path} >{LOGS}/stdout.log 2>{LOGS}/stderr.log; eval {command}"
        ))
    }

    async fn last_words(&self) -> Result<Option<String>, SandboxError> {
        let script = format!(
            r#"for name in stderr stdout; do if [ -s {LOGS}/$name.log ]; then printf 'its %s ends: ' $name; tail -c {TAIL_BYTES} {LOGS}/$name.log; exit; fi; done"#
        );
        let tail = self
            .place
            .execute(Command::Own(&script), sleep(CHORE_TIME).boxed(), 2 * TAIL_BYTES)
            .await?;
        Ok(Some(tail.output.text().trim().to_owned()).filter(|text| !text.is_empty()))
    }
}
