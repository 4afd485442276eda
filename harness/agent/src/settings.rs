//! `harness.toml`. `docs/harnesses.md` describes each key.

use std::{
    collections::BTreeMap,
    num::{NonZeroU32, NonZeroUsize},
};

use factory_datasets::McpServer;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::tools::ToolName;

/// A table whose keys may each be left out.
macro_rules! table {
    ($(#[$about:meta])* $name:ident { $($key:ident: $kind:ty = $default:expr),* $(,)? }) => {
        $(#[$about])*
        #[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $(pub $key: $kind,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    };
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Loop,
    Mission,
    External,
    Oracle,
    Nop,
}

impl Kind {
    /// Whether its requests are written by our own loop.
    pub fn has_loop(self) -> bool {
        matches!(self, Self::Loop | Self::Mission)
    }
}

/// In a mission.
#[derive(
    Clone,
    Copy,
    Debug,
    Deserialize,
    Display,
    EnumString,
    Eq,
    JsonSchema,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Role {
    Planner,
    Orchestrator,
    Worker,
    Reviewer,
    Tester,
}

/// How the model calls its tools.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Direct,
    Script,
    Both,
}

/// What is looked up in the working directory before the first request.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Context {
    AgentsMd,
    Skills,
    Git,
}

table!(HarnessSettings {
    kind: Kind = Kind::Loop,
    mode: Mode = Mode::Direct,
    tools: Vec<ToolName> = vec![ToolName::Shell],
    on_demand: Vec<ToolName> = Vec::new(),
    context: Vec<Context> = Vec::new(),
    read_only: bool = false,
    max_turns: NonZeroU32 = const { NonZeroU32::new(500).unwrap() },
    max_output_tokens: Option<u64> = None,
    temperature: Option<f64> = None,
    shell: ShellSettings = ShellSettings::default(),
    output: OutputSettings = OutputSettings::default(),
    script: ScriptSettings = ScriptSettings::default(),
    guards: Guards = Guards::default(),
    summary: SummarySettings = SummarySettings::default(),
    subagents: BTreeMap<String, SubagentSettings> = BTreeMap::new(),
    mcp_servers: BTreeMap<String, McpServer> = BTreeMap::new(),
    mission: MissionSettings = MissionSettings::default(),
});

table!(
    /// For the kind `mission`.
    MissionSettings {
        workers: NonZeroUsize = const { NonZeroUsize::new(4).unwrap() },
        answer_tries: NonZeroU32 = const { NonZeroU32::new(3).unwrap() },
        max_rounds: NonZeroUsize = const { NonZeroUsize::new(8).unwrap() },
        max_replans: NonZeroU32 = const { NonZeroU32::new(10).unwrap() },
        models: BTreeMap<Role, String> = BTreeMap::new(),
    }
);

table!(ShellSettings { timeout_sec: u32 = 300 });

table!(OutputSettings { max_chars: usize = 16_000, save_long: bool = false });

table!(ScriptSettings {
    yield_sec: u32 = 300,
    cpu_sec: u32 = 30,
    memory_mb: NonZeroU32 = const { NonZeroU32::new(256).unwrap() },
    concurrency: NonZeroUsize = const { NonZeroUsize::new(64).unwrap() },
});

table!(
    /// Zero turns a guard off.
    Guards {
        repeat_nudge: u32 = 0,
        repeat_stop: u32 = 0,
        silent_stop: u32 = 0,
        stop_nudges: u32 = 0,
    }
);

table!(SummarySettings { at_percent: u8 = 0, max_tokens: u64 = 16_000 });

table!(SubagentSettings {
    description: String = String::new(),
    tools: Option<Vec<ToolName>> = None,
});
