//! Turns the loop's events and messages into the store's rows.

use std::{collections::HashSet, sync::Mutex};

use factory_models::{CacheBreak, Fault, Message, Metered, Part, Reply};
use factory_records::{Entry, Estimate, Role, Step, ToolCall, stated_exit_code};

use crate::{
    event::{Event, Happening, Used},
    tools::{Origin, Output, unwrapped},
};

/// Numbers the steps of all of a session's conversations.
pub(crate) struct Log<'a> {
    out: &'a (dyn Fn(Entry) + Sync),
    steps: Mutex<u32>,
    served_model: Mutex<Option<String>>,
}

impl<'a> Log<'a> {
    pub fn new(out: &'a (dyn Fn(Entry) + Sync), steps_before: u32) -> Self {
        Self { out, steps: Mutex::new(steps_before), served_model: Mutex::default() }
    }

    pub fn write(&self, entry: Entry) {
        (self.out)(entry);
    }

    pub fn served_model(&self) -> Option<String> {
        self.served_model.lock().unwrap().clone()
    }

    pub fn event(&self, event: &Event) {
        let json = serde_json::to_string(event).expect("events hold only plain data");
        (self.out)(Entry::Event(factory_records::Event { json, ..Default::default() }));
    }

    /// A call that a Script made.
    pub fn nested_call(
        &self,
        script: &Origin,
        number: u32,
        [tool, arguments]: [String; 2],
        output: &Output,
        seconds: f64,
    ) {
        let (call_id, parent_call_id) =
            (format!("{}.{number}", script.call_id), Some(script.call_id.clone()));
        let mut row = ToolCall {
            step: script.step,
            call_id,
            parent_call_id,
            tool,
            arguments,
            ..ToolCall::default()
        };
        finish(&mut row, output, seconds);
        (self.out)(Entry::ToolCall(row));
    }
}

fn finish(row: &mut ToolCall, output: &Output, seconds: f64) {
    (row.failed, row.exit_code, row.seconds) =
        (Some(output.failed()), output.exit_code, Some(seconds));
    row.output_bytes = Some(output.text.len() as u64 + output.omitted_bytes);
}

/// Of one conversation.
pub(crate) struct Recorder<'a> {
    log: &'a Log<'a>,
    pub subagent: Option<String>,
    /// Where it is not the trial's.
    pub model: Option<String>,
    pub at_ms: u64,
    replied_at_ms: u64,
    /// The last reply's calls, until their results are shown.
    calls: Vec<ToolCall>,
    answered: HashSet<String>,
}

impl<'a> Recorder<'a> {
    pub fn new(log: &'a Log<'a>, subagent: Option<String>, at_ms: u64) -> Self {
        Self {
            log,
            subagent,
            model: None,
            at_ms,
            replied_at_ms: at_ms,
            calls: Vec::new(),
            answered: HashSet::new(),
        }
    }

    pub fn origin(&self, call: usize) -> Origin {
        Origin { step: self.calls[call].step, call_id: self.calls[call].call_id.clone() }
    }

    pub fn event(&mut self, event: &Event) {
        self.at_ms = event.at_ms;
        match &event.happening {
            Happening::Replied { reply, cost_usd, estimate, cache_break, seconds, .. } => {
                self.replied(reply, *cost_usd, *estimate, cache_break.as_ref(), *seconds)
            }
            Happening::ToolFinished { call, output, seconds, .. } => {
                finish(&mut self.calls[*call], output, *seconds)
            }
            _ => {}
        }
        self.log.event(event);
    }

    pub fn replied(
        &mut self,
        reply: &Reply,
        cost_usd: Option<f64>,
        estimate: Option<Estimate>,
        cache_break: Option<&CacheBreak>,
        seconds: f64,
    ) {
        if reply.served_model.is_some() && self.model.is_none() {
            self.log.served_model.lock().unwrap().clone_from(&reply.served_model);
        }
        let step = Step {
            role: Role::Assistant,
            text: reply.text.clone(),
            reasoning: Some(reply.reasoning.clone()).filter(|text| !text.is_empty()),
            seconds: Some(seconds),
            stop_reason: Some(reply.stop.to_string()),
            cost_usd,
            model: self.model.clone(),
            cache_break: cache_break.map(|found| found.part.clone()),
            cache_break_tokens: cache_break.and_then(|found| found.tokens),
            ..Step::default()
        };
        let usage = reply.metered.as_ref().map(|metered| metered.usage);
        let step = self.step(step.with_usage(usage).with_estimate(estimate));
        // Results that were held back for a summary may yet come.
        if reply.calls.is_empty() {
            return;
        }
        self.flush_calls();
        let calls = reply.calls.iter().enumerate().map(|(at, call)| {
            let call = unwrapped(call);
            // Gemini's calls may have none.
            let call_id = if call.id.is_empty() { format!("{step}-{at}") } else { call.id };
            ToolCall {
                step,
                call_id,
                tool: call.name,
                arguments: call.arguments,
                ..ToolCall::default()
            }
        });
        self.calls = calls.collect();
        self.replied_at_ms = self.at_ms;
        self.log.write(Entry::Calling(self.calls.clone()));
    }

    pub fn told(&self, role: Role, text: String) {
        self.step(Step { role, text, ..Step::default() });
    }

    pub fn awaits(&self, call_id: &str) -> bool {
        self.calls.iter().any(|call| call.result_step.is_none() && call.call_id == call_id)
    }

    /// A result of which nothing is known but what the model was shown. Without an id, it is the next call's.
    pub fn result(&mut self, call_id: &str, text: String, is_error: Option<bool>) {
        // An agent that rearranges its history sends old results again.
        if !call_id.is_empty() && !self.answered.insert(call_id.to_owned()) && !self.awaits(call_id)
        {
            return;
        }
        let (code, is_alone) = (stated_exit_code(&text), self.calls.len() == 1);
        let step = self.step(Step { role: Role::Tool, text, ..Step::default() });
        let open = |call: &ToolCall| call.result_step.is_none();
        let at = self
            .calls
            .iter()
            .position(|call| open(call) && call.call_id == call_id)
            .or(self.calls.iter().position(open));
        if let Some(call) = at.map(|at| &mut self.calls[at]) {
            (call.result_step, call.failed) = (Some(step), is_error);
            call.seconds =
                is_alone.then(|| self.at_ms.saturating_sub(self.replied_at_ms) as f64 / 1000.0);
            call.set_exit_code(code);
        }
        if !self.calls.iter().any(open) {
            self.flush_calls();
        }
    }

    pub fn said(&mut self, message: Message) {
        match message {
            Message::Assistant(_) => {}
            Message::User(parts) => {
                let texts = parts.into_iter().map(|part| match part {
                    Part::Text(text) => text,
                    Part::Image { media_type, .. } => format!("[{media_type}]"),
                });
                self.told(Role::User, texts.collect());
            }
            Message::ToolResults(results) => {
                for (at, result) in results.into_iter().enumerate() {
                    let step =
                        self.step(Step { role: Role::Tool, text: result.text, ..Step::default() });
                    // After a resume, the calls are an earlier recording's.
                    if let Some(row) = self.calls.get_mut(at) {
                        (row.result_step, row.failed) =
                            (Some(step), row.failed.or(Some(result.is_error)));
                    }
                }
                self.flush_calls();
            }
        }
    }

    /// Records a failed request, and returns its usage.
    pub fn failed_request(
        &self,
        fault: &Fault,
        metered: Option<Metered>,
        cost_usd: Option<f64>,
        estimate: Option<Estimate>,
        seconds: f64,
    ) -> Used {
        let step = Step {
            role: Role::FailedRequest,
            model: self.model.clone(),
            text: fault.message.clone(),
            seconds: Some(seconds),
            stop_reason: Some(fault.kind.to_string()),
            cost_usd,
            ..Step::default()
        };
        let usage = metered.as_ref().map(|metered| metered.usage);
        self.step(step.with_usage(usage).with_estimate(estimate));
        Used::by_request(metered.as_ref(), cost_usd, estimate)
    }

    fn step(&self, step: Step) -> u32 {
        let mut steps = self.log.steps.lock().unwrap();
        *steps += 1;
        let (at_seconds, subagent) = (Some(self.at_ms as f64 / 1000.0), self.subagent.clone());
        self.log.write(Entry::Step(Step { step: *steps, at_seconds, subagent, ..step }));
        *steps
    }

    fn flush_calls(&mut self) {
        self.calls.drain(..).for_each(|call| self.log.write(Entry::ToolCall(call)));
    }
}

impl Drop for Recorder<'_> {
    /// Calls that the end of the run overtook were still made.
    fn drop(&mut self) {
        self.flush_calls();
    }
}
