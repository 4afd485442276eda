//! This machine as a workplace: no sandbox at all.

use std::{
    collections::HashSet,
    env,
    ffi::OsString,
    io,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex},
};

use async_trait::async_trait;
use futures::{
    StreamExt,
    future::{BoxFuture, ready},
};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe::Receiver,
    process::Child,
};
use tokio_util::io::ReaderStream;

use crate::{Capture, Command, Exit, Finished, Pipes, Process, SandboxError, Workplace};

/// Linux limits one argument to 128 KiB.
const LONGEST_ARGUMENT: usize = 100_000;
/// More than a pipe holds, so all that a command wrote before it ended.
const LAST_BYTES: usize = 1 << 20;

pub struct Local {
    workdir: String,
    shell: PathBuf,
    hidden: Vec<OsString>,
    /// Of the commands that are running, each in a process group of its own.
    groups: Arc<Mutex<HashSet<u32>>>,
}

impl Local {
    /// Commands inherit this process's variables, except those that `is_secret` picks by name and value.
    pub fn new(workdir: String, is_secret: impl Fn(&str, &str) -> bool) -> Self {
        let folders: Vec<PathBuf> =
            env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect();
        let bash = folders
            .iter()
            .map(|folder| folder.join("bash"))
            .find(|bash| bash.is_absolute() && bash.is_file());
        let hidden = env::vars_os()
            .filter(|(name, value)| is_secret(&name.to_string_lossy(), &value.to_string_lossy()));
        Self {
            workdir,
            shell: bash.unwrap_or("/bin/sh".into()),
            hidden: hidden.map(|(name, _)| name).collect(),
            groups: Arc::default(),
        }
    }

    fn spawn(
        &self,
        shell: &Path,
        script: &str,
        has_input: bool,
    ) -> io::Result<(Child, u32, Receiver)> {
        let (output, writer) = io::pipe()?;
        let mut command = tokio::process::Command::new(shell);
        command.args(["-c", script]).current_dir(&self.workdir).process_group(0);
        command
            .stdin(if has_input { Stdio::piped() } else { Stdio::null() })
            .stderr(writer.try_clone()?)
            .stdout(writer);
        // Nobody can answer a prompt on the terminal.
        command.env("GIT_TERMINAL_PROMPT", "0");
        for name in &self.hidden {
            command.env_remove(name);
        }
        let child = command.spawn()?;
        let group = child.id().unwrap_or_default();
        self.groups.lock().unwrap().insert(group);
        Ok((child, group, Receiver::from_owned_fd(output.into())?))
    }

    fn kill(&self, group: u32) {
        // Once its leader has been waited for, the number may be another program's.
        if let Some(group) =
            Pid::from_raw(group as i32).filter(|_| self.groups.lock().unwrap().contains(&group))
        {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        let groups = self.groups.lock().unwrap().clone();
        groups.into_iter().for_each(|group| self.kill(group));
    }
}

fn cannot_run(cause: io::Error) -> SandboxError {
    SandboxError::Wrecked(format!("cannot run a command: {cause}"))
}

#[async_trait]
impl Workplace for Local {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    async fn execute(
        &self,
        command: Command<'_>,
        mut limit: BoxFuture<'_, ()>,
        keep: usize,
    ) -> Result<Finished, SandboxError> {
        let (shell, script) = match command {
            Command::Theirs(command) => (self.shell.as_path(), command.replace('\0', "")),
            Command::Own(script) => ("/bin/sh".as_ref(), script.to_owned()),
        };
        let is_long = script.len() > LONGEST_ARGUMENT;
        let argument =
            if is_long { r#"script=$(cat); eval "$script" </dev/null"# } else { &script };
        let (mut child, group, mut output) =
            self.spawn(shell, argument, is_long).map_err(cannot_run)?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(script.as_bytes()).await.map_err(cannot_run)?;
        }
        let (mut capture, mut buffer, mut is_open) = (Capture::new(keep), vec![0; 16 << 10], true);
        let exit = loop {
            tokio::select! {
                read = output.read(&mut buffer), if is_open => {
                    let length = read.unwrap_or(0);
                    capture.push(&buffer[..length]);
                    is_open = length > 0;
                }
                status = child.wait() => {
                    let status = status.map_err(cannot_run)?;
                    break Exit::Code(status.code().unwrap_or(128 + status.signal().unwrap_or(0)));
                }
                () = &mut limit => {
                    self.kill(group);
                    child.wait().await.map_err(cannot_run)?;
                    break Exit::TimedOut;
                }
            }
        };
        self.groups.lock().unwrap().remove(&group);
        for _ in (0..LAST_BYTES / buffer.len()).take_while(|_| is_open) {
            let Ok(length @ 1..) = rustix::io::read(&output, &mut buffer) else { break };
            capture.push(&buffer[..length]);
        }
        if is_open {
            // What it left running may still write.
            tokio::spawn(async move { tokio::io::copy(&mut output, &mut tokio::io::sink()).await });
        }
        Ok(Finished { exit, output: capture.finish() })
    }

    async fn start(&self, script: &str) -> Result<Process, SandboxError> {
        let (mut child, group, output) =
            self.spawn("/bin/sh".as_ref(), script, true).map_err(cannot_run)?;
        let (input, groups) = (child.stdin.take().expect("it was piped"), self.groups.clone());
        tokio::spawn(async move {
            let _ = child.wait().await;
            groups.lock().unwrap().remove(&group);
        });
        let output = ReaderStream::new(output).filter_map(|read| ready(read.ok())).boxed();
        Ok(Process { id: group.to_string(), pipes: Pipes::new(input, output) })
    }

    async fn stop(&self, id: &str) -> Result<(), SandboxError> {
        id.parse().into_iter().for_each(|group| self.kill(group));
        Ok(())
    }
}
