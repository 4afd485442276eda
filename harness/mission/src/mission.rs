//! A plan and its progress, kept so that a kill loses neither.
//!
//! The log is written first. The plan's files follow, and until they have, whoever reads them
//! amends them from the log.

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
};

use anyhow::{Context, Result, ensure};
use factory_records::redact;

use crate::{
    Event, Folder, Plan, Progress, Status,
    folder::{FEATURES, Stamp, cannot_write},
    progress::amend,
};

const LOG: &str = "log.jsonl";

pub struct Mission {
    pub folder: Folder,
    pub plan: Plan,
    pub progress: Progress,
    unsaved: Vec<Event>,
    stamp: Stamp,
    /// Of the log's whole lines, when it was read.
    logged_bytes: u64,
    /// The log and the lock, for the one process that may write.
    pen: Option<(File, File)>,
}

impl Mission {
    /// Only to look at.
    pub fn read(folder: Folder) -> Result<Self> {
        let (plan, progress, unsaved, stamp) = Default::default();
        let mut mission =
            Self { folder, plan, progress, unsaved, stamp, logged_bytes: 0, pen: None };
        mission.read_log()?;
        mission.stamp = mission.folder.stamp();
        if mission.folder.has_plan() {
            mission.plan = mission.folder.read_plan()?;
            mission.unsaved.iter().for_each(|event| amend(&mut mission.plan, event));
            // An editor may have saved an old copy of the file over the new.
            let features = mission.plan.features.iter_mut();
            features
                .filter(|one| mission.progress.merged.contains(&one.id))
                .for_each(|one| one.status = Status::Done);
            let faults = mission.plan.faults();
            ensure!(
                faults.is_empty(),
                "the plan in {} cannot be carried out:\n- {}\nhint: correct {FEATURES}, contract.json or skills/",
                mission.folder.path.display(),
                faults.join("\n- ")
            );
        }
        Ok(mission)
    }

    pub fn open(folder: Folder) -> Result<Self> {
        let (lock, path) = (folder.lock()?, folder.path.join(LOG));
        let mission = Self::read(folder)?;
        let log = File::options().create(true).append(true).open(&path);
        let log = log.and_then(|log| log.set_len(mission.logged_bytes).map(|()| log));
        let pen = Some((log.with_context(|| cannot_write(&path))?, lock));
        let mut mission = Self { pen, ..mission };
        if !mission.progress.in_flight.is_empty() {
            mission.record(Event::RequestsAbandoned)?;
        }
        Ok(mission)
    }

    /// A kill or a full disk may have cut the last line off.
    fn read_log(&mut self) -> Result<()> {
        let path = self.folder.path.join(LOG);
        if !path.exists() {
            return Ok(());
        }
        let (mut log, mut line) = (BufReader::new(File::open(&path)?), Vec::new());
        for number in 1.. {
            line.clear();
            log.read_until(b'\n', &mut line)?;
            if !line.ends_with(b"\n") {
                break;
            }
            self.logged_bytes += line.len() as u64;
            self.take_in(serde_json::from_slice(&line).with_context(|| {
                format!("{}:{number} is damaged, or from a newer release", path.display())
            })?);
        }
        Ok(())
    }

    fn take_in(&mut self, event: Event) {
        self.progress.apply(&event);
        match event {
            Event::Saved => self.unsaved.clear(),
            event if event.amends_the_plan() => self.unsaved.push(event),
            _ => {}
        }
    }

    pub(crate) fn record(&mut self, event: Event) -> Result<()> {
        let (log, _) = self.pen.as_mut().context("the mission is open only to look at")?;
        let line = format!("{}\n", redact(&serde_json::to_string(&event)?));
        log.write_all(line.as_bytes())
            .with_context(|| cannot_write(&self.folder.path.join(LOG)))?;
        amend(&mut self.plan, &event);
        self.take_in(event);
        Ok(())
    }

    /// For the whole mission, until another is set.
    pub fn set_budget(&mut self, usd: Option<f64>) -> Result<()> {
        usd.map_or(Ok(()), |usd| self.record(Event::Budgeted { usd }))
    }

    pub(crate) fn adopt(&mut self, plan: Plan) -> Result<()> {
        self.folder.write_plan(&plan)?;
        (self.plan, self.stamp) = (plan, self.folder.stamp());
        Ok(())
    }

    pub(crate) fn is_edited(&self) -> bool {
        self.stamp != self.folder.stamp()
    }

    /// It never writes over someone's edit.
    pub(crate) fn save(&mut self) -> Result<()> {
        if self.unsaved.is_empty() || self.is_edited() {
            return Ok(());
        }
        for event in &self.unsaved {
            let Event::Replanned { replan, .. } = event else { continue };
            replan
                .skills
                .iter()
                .try_for_each(|(name, text)| self.folder.write_skill(name, text))?;
        }
        self.folder.write_json(FEATURES, &self.plan.features)?;
        self.stamp = self.folder.stamp();
        self.record(Event::Saved)
    }

    pub fn is_finished(&self) -> bool {
        self.progress.milestones(&self.plan).iter().all(|(_, has_passed)| *has_passed)
    }
}
