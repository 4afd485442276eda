//! `agent`: the harness on a person's own work.

use std::{
    env,
    io::{IsTerminal, Read, stdin},
    sync::{Arc, Mutex},
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};
use factory_agent::{Harness, Kind, Limits, Profile, Session};
use factory_datasets::Offers;
use factory_evals::RequestHistory;
use factory_models::Model;
use factory_query::{Tally, literal};
use factory_records::{Entry, Event, Run, RunKind, Trial, digest, now, redact};
use factory_reports::Format;
use factory_sandbox::Workplace;
use factory_store::{Journal, RunWriter, Snapshot, Store, Table};
use serde_json::{Value, json};

use crate::{
    Status,
    cli::AgentArgs,
    companion::{Companion, next_line},
    lab::Lab,
    own_work::{self, Access, Premises},
    progress::tell,
    signals::cancel_on_signal,
};

struct Work {
    harness: Harness,
    model: Model,
    prompt: String,
    /// The conversation that this carries on, and its recording.
    earlier: Option<(Trial, Vec<Event>)>,
}

pub async fn agent(lab: &Lab, args: AgentArgs) -> Result<Status> {
    let can_answer = args.interactive || (args.prompt.is_none() && stdin().is_terminal());
    let Some(work) = work(lab, &args, can_answer).await? else { return Ok(Status::Done) };
    let (store, folder) = (lab.create_store().await?, &env::current_dir()?);
    let companion = Companion::new(lab.format() == Format::Json, can_answer);
    let (mounts, models) = (vec![(folder.clone(), Access::Write)], vec![&work.model]);
    let premises = Premises { place: args.sandbox, image: &args.image, folder, mounts, models };
    premises.enter(async |place| converse(&store, &args, &work, place, &companion).await).await
}

/// None if the person typed nothing.
async fn work(lab: &Lab, args: &AgentArgs, can_answer: bool) -> Result<Option<Work>> {
    let (harness, id, effort, earlier) = match &args.resume {
        Some(prefix) => {
            let store = lab.open_store().await?;
            let (trial, events) = store.read(|snapshot| recording(snapshot, prefix)).await?;
            let id = [&trial.provider, &trial.model]
                .map(|part| part.clone().unwrap_or_default())
                .join("/");
            let harness =
                factory_evals::recorded_harness(&store, &trial.harness, &trial.harness_hash)
                    .await?;
            if args.model.as_ref().is_some_and(|asked| !asked.eq_ignore_ascii_case(&id)) {
                tell(&format!("It goes on with {id}, as a conversation keeps its model."));
            }
            // It is not followed: a container can write to the store, and so could ask to be let out.
            if let Value::String(then) = held(&store.manifest(&trial.run).await?.run, "place")
                && then != args.sandbox.option(&args.image)
            {
                tell(&format!(
                    "It ran with {then}, and now goes on with {}.",
                    args.sandbox.option(&args.image)
                ));
            }
            (harness, id, trial.reasoning_effort.clone(), Some((trial, events)))
        }
        None => {
            let id = args
                .model
                .clone()
                .context("no model is named\nhint: add -m PROVIDER/MODEL, or set FACTORY_MODEL")?;
            (Harness::find(&args.harness)?, id, args.effort.clone(), None)
        }
    };
    ensure!(
        harness.kind()? == Kind::Loop,
        "the harness `{}` calls no model, or runs only in trials or missions\nhint: leave out -a",
        harness.name
    );
    let is_simulated = crate::simulated::any_of(std::slice::from_ref(&id))?;
    let model = lab
        .registry(is_simulated.then_some(&[] as &[Arc<_>]))
        .await?
        .model(&id, effort.as_deref())?;
    if args.budget.is_some() {
        model.check_priced("--budget", Some("--max-turns"))?;
    }
    let prompt = match &args.prompt {
        None if can_answer => next_line().await,
        None => {
            let mut piped = Vec::new();
            stdin().read_to_end(&mut piped)?;
            Some(factory_input::decode_log(piped))
        }
        typed => typed.clone(),
    };
    ensure!(
        prompt.as_ref().is_none_or(|prompt| !prompt.trim().is_empty()),
        "the prompt is empty\nhint: say what to do, in quotes"
    );
    Ok(prompt.map(|prompt| Work { harness, model, prompt, earlier }))
}

/// With no prefix, the latest conversation that was held in this folder.
fn recording(snapshot: &Snapshot, prefix: &str) -> Result<(Trial, Vec<Event>)> {
    let (here, mut runs) =
        (json!(env::current_dir()?.display().to_string()), snapshot.manifests.iter().rev());
    let trial = match runs.find(|one| {
        prefix.is_empty()
            && held(&one.run, "folder") == here
            && !snapshot.store.is_being_written(one)
    }) {
        Some(latest) => snapshot.rows::<Trial>(latest, Table::Trials)?.swap_remove(0),
        None if prefix.is_empty() => {
            return Err(anyhow!(
                "this folder has no conversation to carry on\nhint: leave out --resume"
            ));
        }
        None => factory_query::trial(snapshot, prefix)?,
    };
    let events = snapshot.events(&trial)?;
    let is_ours = trial.outcome.is_none() && !events.is_empty();
    ensure!(
        is_ours,
        "{} is not a conversation of `factory agent`\nhint: each prints its id when it ends",
        trial.trial_id
    );
    Ok((trial, events))
}

/// Returns the reported and estimated cost of the earlier parts of the conversation that `work` continues.
async fn compute_earlier_cost(store: &Store, work: &Work) -> Result<f64> {
    let earlier = work.earlier.as_ref().and_then(|(trial, _)| trial.conversation_id.as_deref());
    let Some(conversation_id) = earlier else { return Ok(0.0) };
    let selector = format!("conversation_id={}", literal(conversation_id));
    let summary = factory_query::summary(store, Some(&selector), &[]).await?;
    let total: Tally = summary.groups.iter().map(|group| &group.total).sum();
    Ok(total.spend_usd().unwrap_or(0.0) + total.get_estimated_spend_usd())
}

fn held(run: &Run, key: &str) -> Value {
    serde_json::from_str::<Value>(&run.spec).unwrap_or_default()[key].take()
}

fn planned(run: &str, Work { harness, model, prompt, earlier }: &Work) -> Trial {
    let request = redact(prompt);
    let own = || {
        (
            format!("{:.60}", request.trim().lines().next().unwrap_or_default()),
            format!("log:{}", digest(&*request)),
        )
    };
    let (task, task_hash) = earlier
        .as_ref()
        .map_or_else(own, |(trial, _)| (trial.task.clone(), trial.task_hash.clone()));
    Trial {
        run: run.to_owned(),
        task,
        task_hash,
        attempt: 1,
        ..factory_evals::blank_trial(harness, Some(model))
    }
    .as_try(0)
}

async fn converse(
    store: &Store,
    args: &AgentArgs,
    work: &Work,
    place: &dyn Workplace,
    companion: &Companion,
) -> Result<Status> {
    let profile = Profile::new(&work.harness, &work.model.family, &work.model.name)?;
    let name = own_work::run_name("agent");
    let limits = Limits { turns: args.max_turns.map(Into::into), ..Limits::default() };
    let earlier_usd = match args.budget {
        Some(_) => compute_earlier_cost(store, work).await?,
        None => 0.0,
    };
    if earlier_usd > 0.0 {
        tell(&format!("Its earlier requests count as ${earlier_usd:.4} of --budget."));
    }
    let (row, run) = (
        Trial { limits: limits.format_column(), ..planned(&name, work) },
        Run {
            planned: 1,
            spec: json!({"folder": place.workdir(), "place": args.sandbox.option(&args.image)})
                .to_string(),
            ..Run::new(&name, RunKind::RealUse)
        },
    );
    let (mut writer, ()) = tokio::try_join!(
        RunWriter::create(store, run, vec![row.clone()]),
        factory_evals::record_harness(store, &work.harness)
    )?;
    let mut trial = Trial { outcome: None, started_at: Some(now()), ..row.as_try(1) };
    let id = trial.trial_id.clone();
    trial.conversation_id = work
        .earlier
        .as_ref()
        .map_or(Some(id.clone()), |(earlier, _)| earlier.conversation_id.clone());
    let (mut journal, mut written) = (Journal::create(&writer.journal_folder(), &trial)?, Ok(()));
    companion.event("started", json!({"trial_id": id, "run": name, "model": work.model.id(), "simulated": trial.simulated}));
    if trial.simulated {
        tell("The model is simulated.");
    }

    let stop = cancel_on_signal()?;
    let spent = Mutex::new(earlier_usd);
    let started = Instant::now();
    let session = Session {
        id: &id,
        profile: &profile,
        model: &work.model,
        place,
        instruction: &work.prompt,
        offers: &Offers::default(),
        limits,
        steps_before: 0,
        may_spend: &|| args.budget.is_none_or(|budget| *spent.lock().unwrap() < budget),
        person: Some(companion),
        inherited: None,
        only_looks: false,
        earlier: work.earlier.as_ref().map_or(&[], |(_, events)| events),
    };
    let mut requests = RequestHistory::default();
    let mut record = |mut entry| {
        if written.is_ok() {
            // Spending must stop if it cannot be recorded.
            written = journal.append(&mut entry).inspect_err(|_| stop.cancel());
        }
        if let Entry::Step(step) = &entry {
            *spent.lock().unwrap() += step.get_charged_usd();
            requests.record(step);
        }
        companion.sees(&entry);
    };
    let report = stop.run_until_cancelled(factory_agent::run(&session, &mut record)).await;
    own_work::conclude(&mut trial, report.as_ref(), &requests, started.elapsed());
    let written = written.and(journal.append(&mut Entry::Trial(Box::new(trial))));
    writer.commit(vec![journal.close()]).await?;
    writer.finish().await?;
    written?;

    let trial = store.trials(&name).await?.swap_remove(0);
    companion.event("ended", json!(trial));
    trial.detail.iter().for_each(|detail| tell(&format!("Stopped: {detail}")));
    let estimated_usd = trial.estimated_cost_usd.filter(|usd| *usd > 0.0);
    let cost = match (trial.cost_usd, estimated_usd) {
        (Some(cost), Some(estimate)) => format!(" for ${cost:.4} + ${estimate:.4} estimated"),
        (Some(cost), None) => format!(" for ${cost:.4}"),
        (None, Some(estimate)) => format!(" for ${estimate:.4} estimated"),
        (None, None) => String::new(),
    };
    let place = args.sandbox.option(&args.image);
    tell(&format!(
        "Requests: {}{cost}. To go on: factory agent {place} --resume={id:.8} PROMPT",
        trial.requests
    ));
    Ok(trial.cause.map_or(Status::Done, |cause| {
        if cause.is_external() { Status::TooMuchUnmeasured } else { Status::CheckFailed }
    }))
}
