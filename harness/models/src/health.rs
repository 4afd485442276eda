//! How patient to be with a provider, and when to stop asking it altogether.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, Result};

use crate::{Fault, ProviderSettings, limiter::Limiter};

/// Requests in a row that ran out of retries, with no success between them.
const LASTING_OUTAGE: usize = 6;

pub(crate) struct Health {
    pub first_delay: Duration,
    pub silence: Duration,
    pub response: Duration,
    pub limiter: Limiter,
    retries: usize,
    has_connected: AtomicBool,
    abandoned_in_a_row: AtomicUsize,
    paused: OnceLock<Fault>,
}

impl Health {
    pub fn new(settings: &ProviderSettings, section: &str) -> Result<Self> {
        let seconds = |key: &str, value: Option<f64>, default: f64| {
            let value = value.unwrap_or(default);
            (value > 0.0 && value <= 86_400.0)
                .then(|| Duration::from_secs_f64(value))
                .with_context(|| format!("`{key}` under {section} is {value}\nhint: give seconds, above 0 and up to 86400"))
        };
        Ok(Self {
            first_delay: seconds("first_retry_delay_sec", settings.first_retry_delay_sec, 1.0)?,
            silence: seconds("silence_timeout_sec", settings.silence_timeout_sec, 240.0)?,
            response: seconds("response_timeout_sec", settings.response_timeout_sec, 1800.0)?,
            limiter: Limiter::new(
                settings.max_requests.map_or(256, |most| most.get().min(1 << 20)),
            ),
            retries: settings.retries.unwrap_or(10),
            has_connected: AtomicBool::new(false),
            abandoned_in_a_row: AtomicUsize::new(0),
            paused: OnceLock::new(),
        })
    }

    pub fn paused_by(&self) -> Option<&Fault> {
        self.paused.get()
    }

    pub fn pause(&self, fault: Fault) -> Fault {
        self.paused.get_or_init(|| fault).clone()
    }

    pub fn note_connection(&self) {
        self.has_connected.store(true, Relaxed);
    }

    pub fn note_success(&self) {
        self.abandoned_in_a_row.store(0, Relaxed);
    }

    /// An address that has never answered is more likely wrong than down.
    pub fn retries(&self) -> usize {
        if self.has_connected.load(Relaxed) { self.retries } else { self.retries.min(3) }
    }

    /// Gives up on a request. In a lasting outage, waiting out every remaining trial would take days.
    pub fn abandon(&self, fault: Fault) -> Fault {
        match self.abandoned_in_a_row.fetch_add(1, Relaxed) + 1 {
            LASTING_OUTAGE.. => self.pause(fault),
            _ => fault,
        }
    }
}
