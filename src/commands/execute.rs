//! Runs a plan with progress on stderr, until it ends or is told to stop.

use std::num::NonZeroU16;

use anyhow::{Context, Result};
use factory_evals::{Attempt, Runner};
use factory_query::Summary;
use factory_sandbox::{
    Backend,
    docker::{Engine, Host},
    kubernetes::Cluster,
};
use factory_store::{RunWriter, Store};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{
    BrokeOff, Status,
    cli::{ClusterArgs, SandboxArgs, SandboxKind},
    lab::LabSettings,
    progress::{Progress, tell},
    signals::cancel_on_signal,
};

/// Past this share of any row's trials, a run cannot be trusted to speak for it.
pub const MOST_UNMEASURED: f64 = 0.1;

pub async fn cluster(args: &ClusterArgs, builds_at_once: Option<usize>) -> Result<Cluster> {
    let mut settings = LabSettings::read()?.kubernetes;
    settings.namespace = args.namespace.clone().or(settings.namespace);
    settings.image_registry = args.image_registry.clone().or(settings.image_registry);
    settings.accept_open_network |= args.accept_open_network;
    Cluster::connect(settings, builds_at_once, tell).await
}

pub struct Executor {
    backend: Box<dyn Backend>,
    trials_at_once: Option<usize>,
}

impl Executor {
    /// Fails unless these attempts can run.
    pub async fn new(args: &SandboxArgs, attempts: &[Attempt]) -> Result<Self> {
        let count = |typed: Option<NonZeroU16>| typed.map(|most| most.get().into());
        let (builds, starts) = (count(args.max_builds), count(args.max_starts));
        let backend: Box<dyn Backend> = match args.sandbox {
            SandboxKind::Docker => Box::new(Host::new(Engine::connect().await?, builds, starts)),
            SandboxKind::Kubernetes => Box::new(cluster(&args.cluster, builds).await?),
        };
        let mut tasks: Vec<_> = attempts.iter().map(|attempt| &*attempt.task).collect();
        tasks.sort_by_key(|task| &task.name);
        tasks.dedup_by_key(|task| &task.name);
        backend
            .check(&tasks)
            .await?
            .iter()
            .for_each(|warning| tell(&format!("warning: {warning}")));
        // A trial holds several connections, and the usual limit is 1,024.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ =
            setrlimit(Resource::Nofile, Rlimit { current: most.or(Some(1 << 16)), maximum: most });
        cancel_on_signal()?;
        Ok(Self { backend, trials_at_once: count(args.concurrency) })
    }

    pub async fn run(
        &self,
        store: &Store,
        writer: RunWriter,
        attempts: Vec<Attempt>,
    ) -> Result<()> {
        let (backend, trials_at_once, name) =
            (&*self.backend, self.trials_at_once, writer.run().run.clone());
        let (cancel, progress) = (cancel_on_signal()?, Progress::new(&name));
        Runner { store, backend, trials_at_once, cancel, notify: &|notice| progress.notice(notice) }
            .run(writer, attempts)
            .await
            .context(BrokeOff(name))
    }
}

pub fn status(summary: &Summary, run: &str) -> Status {
    let missing = |group: &factory_query::Group| group.total.planned - group.total.measured;
    if summary.groups.iter().any(|group| missing(group) > 0) {
        tell(&format!("To try the unmeasured trials again: factory run --resume {run}"));
    }
    let is_lacking = summary
        .groups
        .iter()
        .any(|group| missing(group) as f64 > MOST_UNMEASURED * group.total.planned as f64);
    if is_lacking { Status::TooMuchUnmeasured } else { Status::Done }
}

pub async fn unused_name(store: &Store, prefix: &str) -> String {
    let time = format!("{prefix}{}", jiff::Timestamp::now().strftime("%Y-%m-%d__%H-%M-%S"));
    let mut name = time.clone();
    for suffix in 2.. {
        if !store.has_run(&name).await {
            break;
        }
        name = format!("{time}-{suffix}");
    }
    name
}
