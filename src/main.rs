mod cli;
mod commands;
mod companion;
mod lab;
mod own_work;
mod progress;
mod signals;
mod simulated;

use std::{io::ErrorKind, process::ExitCode};

use clap::Parser;

// Parsing and scanning allocate on every core at once, which the system's allocator makes slow.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How a command ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Status {
    Done = 0,
    CheckFailed = 1,
    BadInput = 2,
    TooMuchUnmeasured = 3,
}

/// Marks an error that came after trials had begun, when money may have been spent.
#[derive(Debug, thiserror::Error)]
#[error("the run `{0}` broke off, and --resume will finish it")]
pub struct BrokeOff(String);

#[tokio::main]
async fn main() -> ExitCode {
    // The allocator turns them off for the process, which the commands that it starts would inherit.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
    match commands::dispatch(cli::Cli::parse()).await {
        Ok(status) => ExitCode::from(status as u8),
        // As in `factory show ID | head`.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|cause| cause.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            progress::tell(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<BrokeOff>() {
                Status::TooMuchUnmeasured
            } else {
                Status::BadInput
            } as u8)
        }
    }
}
