//! How many requests a provider gets at once: halved by a 429, regained one success at a time.

use std::sync::Mutex;

use tokio::sync::{Semaphore, SemaphorePermit};

pub(crate) struct Limiter {
    permits: Semaphore,
    state: Mutex<State>,
    most: usize,
}

struct State {
    limit: usize,
    in_flight: usize,
    /// Permits that are out, and that a lowered limit will not take back.
    owed: usize,
    successes: usize,
    /// Rises with each halving, so that a burst of 429s from one overload counts once.
    era: u64,
}

pub(crate) struct Slot<'a> {
    limiter: &'a Limiter,
    permit: Option<SemaphorePermit<'a>>,
    era: u64,
}

impl Limiter {
    pub fn new(most: usize) -> Self {
        let state = State { limit: most, in_flight: 0, owed: 0, successes: 0, era: 0 };
        Self { permits: Semaphore::new(most), state: Mutex::new(state), most }
    }

    pub async fn acquire(&self) -> Slot<'_> {
        let permit = self.permits.acquire().await.ok();
        let mut state = self.state.lock().unwrap();
        state.in_flight += 1;
        Slot { limiter: self, permit, era: state.era }
    }
}

impl Slot<'_> {
    pub fn throttled(self) {
        let mut state = self.limiter.state.lock().unwrap();
        if state.era == self.era {
            let lowered = (state.in_flight.min(state.limit) / 2).max(1);
            let excess = state.limit - lowered;
            state.owed += excess - self.limiter.permits.forget_permits(excess);
            (state.limit, state.successes, state.era) = (lowered, 0, state.era + 1);
        }
    }

    pub fn succeeded(self) {
        let mut state = self.limiter.state.lock().unwrap();
        state.successes += 1;
        if state.successes >= state.limit && state.limit < self.limiter.most {
            (state.limit, state.successes) = (state.limit + 1, 0);
            match state.owed {
                0 => self.limiter.permits.add_permits(1),
                _ => state.owed -= 1,
            }
        }
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.limiter.state.lock().unwrap();
        state.in_flight -= 1;
        if let Some(permit) = self.permit.take_if(|_| state.owed > 0) {
            state.owed -= 1;
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    fn all_free(limiter: &Limiter) -> Vec<Slot<'_>> {
        std::iter::from_fn(|| limiter.acquire().now_or_never()).collect()
    }

    #[test]
    fn a_burst_of_429s_halves_once_and_successes_regain_the_rest() {
        let limiter = Limiter::new(8);
        all_free(&limiter).into_iter().for_each(Slot::throttled);
        assert_eq!(all_free(&limiter).len(), 4);
        all_free(&limiter).into_iter().for_each(Slot::succeeded);
        assert_eq!(all_free(&limiter).len(), 5);
        for _ in 0..10 {
            all_free(&limiter).into_iter().for_each(Slot::succeeded);
        }
        assert_eq!(all_free(&limiter).len(), 8);
    }
}
