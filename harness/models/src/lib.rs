//! Talks to models: what they are called, how to reach them, and what a request cost.

mod cache;
mod catalog;
mod client;
mod conversation;
mod estimate;
mod fault;
mod gateway;
mod health;
mod identity;
mod limiter;
mod listing;
mod price;
mod price_modifiers;
mod price_table;
mod protocol;
mod provider;
mod registry;
mod settings;
mod tariff;
mod usage_option;

pub use cache::{CacheBreak, CacheMonitor, Outline, Outliner};
pub use client::{Answer, Progress};
pub use conversation::{Call, Message, Metered, Part, Reply, Stop, Tool, ToolInput, ToolResult};
pub use fault::{Fault, FaultKind};
pub use gateway::{Gateway, Note, Pass};
pub use identity::Identity;
pub use listing::{Availability, Listing};
pub use price::{Cost, Price, Pricing, Rate};
pub use price_modifiers::PriceModifiers;
pub use protocol::{Dialect, Heard, Mark, Protocol, Request, RequestWriter, said_in};
pub use provider::{Provider, http_client};
pub use registry::{Lineup, Model, Registry};
pub use settings::{ModelSettings, ProviderSettings};
pub use tariff::Tariff;
