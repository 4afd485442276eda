//! One reader for each format.

mod agent_log;
mod anthropic_usage;
pub(crate) mod atif;
mod atif_results;
pub(crate) mod claude_code;
mod claude_code_subagents;
mod claude_code_totals;
pub(crate) mod codex;
mod codex_output;
mod codex_thread;
mod codex_usage;
pub(crate) mod conversation;
pub(crate) mod harbor;
mod harbor_limits;
mod harbor_logs;
pub(crate) mod logs;
pub(crate) mod mini_swe_agent;
pub(crate) mod terminal_bench;
