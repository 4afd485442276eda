//! The person's end of `factory agent`: what they see of the work, and what they type.

use std::{
    io::{IsTerminal, Write, stdin, stdout},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use factory_agent::{Ending, Person};
use factory_records::{Entry, Role, Step};
use factory_reports::printable;
use futures::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::progress::tell;

/// Of a call or a result.
const SHOWN_LINES: usize = 4;

pub struct Companion {
    pub is_json: bool,
    pub can_answer: bool,
    /// The model's words are on the screen without their line's end.
    is_mid_line: AtomicBool,
}

/// On a thread of its own, which must not hold up the exit.
pub async fn next_line() -> Option<String> {
    if stdin().is_terminal() {
        eprint!("\n> ");
    }
    let (send, line) = oneshot::channel();
    std::thread::spawn(|| {
        send.send(stdin().lines().map_while(Result::ok).find(|line| !line.trim().is_empty()))
    });
    line.await.ok()?
}

fn brief(text: &str) -> String {
    let (lines, mut shown) = (
        text.lines().count(),
        text.lines().take(SHOWN_LINES).map(|line| format!("{line:.160}")).collect::<Vec<_>>(),
    );
    shown.extend((lines > SHOWN_LINES).then(|| format!("({} more lines)", lines - SHOWN_LINES)));
    shown.join("\n    ")
}

impl Companion {
    pub fn new(is_json: bool, can_answer: bool) -> Self {
        Self { is_json, can_answer, is_mid_line: AtomicBool::new(false) }
    }

    /// The work goes on, and is recorded, if nothing reads it.
    fn write(&self, text: &str) {
        let mut out = stdout().lock();
        let _ = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    }

    pub fn event(&self, kind: &str, mut fields: Value) {
        if let Some(object) = fields.as_object_mut().filter(|_| self.is_json) {
            object.retain(|name, value| !value.is_null() && (name != "trial_id" || *value != ""));
            object.shift_insert(0, "type".to_owned(), kind.into());
            self.write(&format!("{fields}\n"));
        }
    }

    /// The model's words go to stdout, and its doings to stderr.
    pub fn sees(&self, entry: &Entry) {
        match entry {
            Entry::Step(step) if self.is_json => self.event("step", json!(step)),
            Entry::Calling(calls) if self.is_json => {
                calls.iter().for_each(|call| self.event("call_started", json!(call)))
            }
            Entry::ToolCall(call) => self.event("call_ended", json!(call)),
            Entry::Calling(calls) => calls.iter().for_each(|call| {
                tell(&format!("  {} {}", call.tool, brief(&factory_reports::arguments(call))))
            }),
            Entry::Step(Step { role, text, subagent: None, .. }) => {
                if self.is_mid_line.swap(false, Relaxed) {
                    self.write("\n");
                }
                match role {
                    Role::Tool => tell(&format!("    {}", brief(text))),
                    Role::FailedRequest => tell(&format!("  The request failed: {text:.300}")),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

impl Person for Companion {
    fn can_answer(&self) -> bool {
        self.can_answer
    }

    fn hears(&self, words: &str) {
        if self.is_json && !words.is_empty() {
            self.event("text", json!({"text": words}));
        } else if !words.is_empty() {
            self.is_mid_line.store(!words.ends_with('\n'), Relaxed);
            self.write(&printable(words));
        }
    }

    fn answer(&self, ending: &Ending, _: &str) -> BoxFuture<'_, Option<String>> {
        if !self.can_answer {
            return async { None }.boxed();
        }
        self.event("waiting", json!({"ending": ending.to_string()}));
        if *ending != Ending::Finished {
            tell(&format!("Stopped: {ending}"));
        }
        next_line().boxed()
    }
}
