//! A run's spend against `--budget`.

use std::sync::Mutex;

use factory_store::Spend;
use tokio::sync::Notify;

pub(crate) struct Budget {
    cap_usd: Option<f64>,
    state: Mutex<State>,
    settled: Notify,
}

#[derive(Default)]
struct State {
    spent_usd: f64,
    running: u32,
    finished: u32,
    finished_usd: f64,
    is_reached: bool,
}

impl Budget {
    pub fn new(cap_usd: Option<f64>, before: Spend) -> Self {
        let spent_usd = before.get_charged_usd();
        let Spend { settled: finished, settled_usd: finished_usd, .. } = before;
        Self {
            cap_usd,
            state: Mutex::new(State { spent_usd, finished, finished_usd, ..State::default() }),
            settled: Notify::new(),
        }
    }

    /// No further request may go out. Those in flight end, and work that is finished is still graded.
    pub fn is_spent(&self) -> bool {
        let mut state = self.state.lock().unwrap();
        let is_spent = self.cap_usd.is_some_and(|cap| state.spent_usd >= cap);
        state.is_reached |= is_spent;
        is_spent
    }

    /// No further trial will begin.
    pub fn is_reached(&self) -> bool {
        self.state.lock().unwrap().is_reached
    }

    /// A trial that the cap would cut short is money wasted, so it is better not begun. While others
    /// run, their cost is only a guess: it waits for them before it gives up.
    pub async fn admit(&self) -> bool {
        loop {
            let settled = self.settled.notified();
            if let Some(is_admitted) = self.try_admit() {
                return is_admitted;
            }
            settled.await;
        }
    }

    fn try_admit(&self) -> Option<bool> {
        let mut state = self.state.lock().unwrap();
        let usual = state.finished_usd / f64::from(state.finished.max(1));
        let expected = state.spent_usd + usual * f64::from(state.running + 1);
        if self.cap_usd.is_none_or(|cap| expected <= cap && state.spent_usd < cap)
            && !state.is_reached
        {
            state.running += 1;
            return Some(true);
        }
        state.is_reached |= state.running == 0;
        state.is_reached.then_some(false)
    }

    /// For each trial that was admitted.
    pub fn settle(&self, cost_usd: f64) {
        let mut state = self.state.lock().unwrap();
        (state.running, state.finished, state.finished_usd) =
            (state.running - 1, state.finished + 1, state.finished_usd + cost_usd);
        self.settled.notify_waiters();
    }

    /// Adds a request's reported and estimated cost.
    pub fn charge(&self, cost_usd: f64) {
        self.state.lock().unwrap().spent_usd += cost_usd;
    }
}
