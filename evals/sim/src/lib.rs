//! Simulated models behind the real wire protocols. No product logic uses this crate: the binary
//! only starts the server and hands its address to the ordinary client.

mod mind;
mod roster;
mod server;
mod wire;

pub use mind::KnownTask;
pub use roster::{SimModel, roster};
pub use server::serve;
