//! A program in the person's place, which reads an answer and may send it back.

use futures::{FutureExt, future::BoxFuture};

use crate::{Ending, Person};

/// Gives the reply to a model's last words. None accepts them.
pub struct Examiner<'a>(pub &'a (dyn Fn(&str) -> BoxFuture<'a, Option<String>> + Sync));

impl Person for Examiner<'_> {
    fn can_answer(&self) -> bool {
        false
    }

    fn hears(&self, _: &str) {}

    fn answer(&self, ending: &Ending, last_words: &str) -> BoxFuture<'_, Option<String>> {
        if *ending == Ending::Finished { self.0(last_words) } else { async { None }.boxed() }
    }
}
