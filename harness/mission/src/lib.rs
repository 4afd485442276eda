//! Long work that a program keeps on course: models plan and write, and it schedules, enforces and watches.

mod answers;
mod circles;
mod crew;
mod director;
mod event;
mod folder;
mod mission;
mod plan;
mod planning;
mod progress;
mod prompts;
mod site;

pub use circles::Remedy;
pub use crew::{Assignment, Crew, Halt, Host};
pub use director::run;
pub use event::Event;
pub use folder::Folder;
pub use mission::Mission;
pub use plan::{Feature, Plan, Status};
pub use planning::{Client, plan};
pub use progress::{Progress, Spend};
pub use site::{InPlace, Repository, Site};
