//! The agent loop. `machine` decides, from recorded events alone; `driver` does the I/O.

mod clock;
mod driver;
mod event;
mod examiner;
mod external;
mod folder;
mod fork;
mod machine;
mod mcp;
mod overrides;
mod profile;
mod recorder;
mod replay;
mod schema;
mod script;
mod session;
mod settings;
mod shadow;
mod survey;
mod templates;
mod tools;

pub use event::{Audience, Brief, Ending, Limits, Used};
pub use examiner::Examiner;
pub use external::{External, Visit};
pub use folder::{Files, Harness, SETTINGS_FILE};
pub use fork::{Inheritance, can_fork, inheritance};
pub use machine::{BYTES_A_TOKEN, Opening};
pub use profile::Profile;
pub use replay::{Replayed, replay};
pub use schema::schema;
pub use script::try_script;
pub use session::{Person, Report, Session, run};
pub use settings::{HarnessSettings, Kind, MissionSettings, Role};
pub use survey::survey;
