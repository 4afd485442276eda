//! Runs commands over long-lived shells, so that a call costs no trip to the engine.
//!
//! A shell whose command left a process behind is retired: it stays open, so the process lives
//! and can write, but it runs nothing more. A shell's session thus holds only its current
//! command, and a timeout kills that session without touching earlier services.

use std::{
    sync::{Arc, Mutex, atomic::Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use factory_datasets::Files;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, pending},
    stream,
};
use memchr::memmem;
use tokio::{
    io::AsyncWriteExt,
    time::{sleep, timeout},
};

use crate::{
    Capture, Captured, Command, Pipes, Process, ROOT, Sandbox, SandboxError, Workplace, quote,
    script::{archive, install_script},
};

const PRELUDE: &str = include_str!("prelude.sh");
/// How long a shell may take over its own part of a call.
const ANSWER_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Exit {
    Code(i32),
    TimedOut,
}

#[derive(Debug)]
pub struct Finished {
    pub exit: Exit,
    /// Both streams, in the order written.
    pub output: Captured,
}

/// The shells of one user in one sandbox.
pub struct Shells {
    sandbox: Arc<dyn Sandbox>,
    user: Option<String>,
    env: Vec<(String, String)>,
    idle: Mutex<Vec<Shell>>,
}

impl Shells {
    pub fn new(sandbox: Arc<dyn Sandbox>, user: Option<&str>, env: &[(String, String)]) -> Self {
        Self { sandbox, user: user.map(str::to_owned), env: env.to_vec(), idle: Mutex::default() }
    }

    /// Shells that can do anything: these, if they already can.
    pub fn as_root(self: &Arc<Self>) -> Arc<Self> {
        let user = self.user.as_deref().unwrap_or(self.sandbox.user());
        match user.split(':').next() {
            Some("" | "0" | "root") => self.clone(),
            _ => Arc::new(Self::new(self.sandbox.clone(), Some(ROOT), &[])),
        }
    }

    /// As the image's own user, with no variables added.
    pub fn as_default(&self) -> Self {
        Self::new(self.sandbox.clone(), None, &[])
    }

    /// Runs our own housekeeping, which only a broken sandbox can fail. Gives what it printed.
    pub async fn chore(&self, script: &str) -> Result<String, SandboxError> {
        let finished =
            self.run_own(&format!("set -e\n{script}"), Some(ANSWER_TIME), 1 << 17).await?;
        let said = finished.output.text();
        match finished.exit {
            Exit::Code(0) => Ok(said),
            _ => Err(self
                .sandbox
                .diagnose(format!("a basic command failed: {:.300}", said.trim()))
                .await),
        }
    }

    /// Runs the chore `first`, and makes `folder` hold these files and nothing else.
    pub async fn install(
        &self,
        first: &str,
        files: &Files,
        folder: &str,
    ) -> Result<(), SandboxError> {
        let quoted = quote(folder);
        // A mount point cannot be removed, but all that it holds can.
        let clear = format!(
            "{first}\nif [ -e {quoted} ] || [ -L {quoted} ]; then rm -rf {quoted} 2>/dev/null || [ -z \"$(ls -A {quoted})\" ]; fi"
        );
        let script = install_script(files, folder);
        self.chore(&format!("{clear}\n{}", script.as_deref().unwrap_or_default())).await?;
        if script.is_none() { self.add(files, folder).await } else { Ok(()) }
    }

    /// Copies files over what `folder` holds.
    pub async fn add(&self, files: &Files, folder: &str) -> Result<(), SandboxError> {
        if files.is_empty() {
            Ok(())
        } else {
            self.sandbox.upload(archive(files, folder).await?).await
        }
    }

    /// Whether anything is running besides the sandbox itself.
    pub async fn has_strays(&self) -> Result<bool, SandboxError> {
        Ok(self.builtin("_f_has_strays").await? == "1")
    }

    pub async fn kill_strays(&self) -> Result<(), SandboxError> {
        self.builtin("_f_kill_strays").await.map(drop)
    }

    /// Makes the idle shell ignore its input until the next call, so that no process in the
    /// sandbox can inject commands into it.
    pub(crate) async fn lock(&self) -> Result<(), SandboxError> {
        let mark = new_mark();
        let password = new_mark();
        let (mut shell, _) = self.begin(&format!("_f_lock {mark} {password}\n"), &mark).await?;
        shell.password = Some(password);
        self.idle.lock().unwrap().push(shell);
        Ok(())
    }

    pub(crate) async fn builtin(&self, function: &str) -> Result<String, SandboxError> {
        let mark = new_mark();
        let (shell, answer) = self.begin(&format!("{function} {mark}\n"), &mark).await?;
        self.idle.lock().unwrap().push(shell);
        Ok(answer)
    }

    /// Has a shell ready, so that the first command need not.
    pub async fn warm(&self) -> Result<(), SandboxError> {
        self.builtin("echo").await.map(drop)
    }

    /// Runs `command` in a fresh bash (or sh) in the working directory, keeping `keep` bytes of output.
    pub async fn run(
        &self,
        command: &str,
        limit: Option<Duration>,
        keep: usize,
    ) -> Result<Finished, SandboxError> {
        self.execute(Command::Theirs(command), after(limit), keep).await
    }

    /// Runs a plain `sh` script of ours, whose output holds only what the script prints.
    pub async fn run_own(
        &self,
        script: &str,
        limit: Option<Duration>,
        keep: usize,
    ) -> Result<Finished, SandboxError> {
        self.execute(Command::Own(script), after(limit), keep).await
    }

    async fn call(
        &self,
        arguments: &str,
        limit: BoxFuture<'_, ()>,
        keep: usize,
    ) -> Result<Finished, SandboxError> {
        let mark = new_mark();
        let call = format!("_f_run {mark} {} {arguments}\n", quote(self.workdir()));
        let (mut shell, session) = self.begin(&call, &mark).await?;
        let mut capture = Capture::new(keep);
        let ending = tokio::select! {
            biased;
            line = shell.line_after(&mark, &mut capture) => Ok(line),
            () = limit => Err(()),
        };
        let exit = match ending {
            Ok(Some(line)) => {
                let (status, left_behind) = line.split_once(' ').unwrap_or_default();
                match left_behind {
                    "0" => self.idle.lock().unwrap().push(shell),
                    "no_shell" => {
                        let symptom = "no command can start: neither bash nor /bin/sh runs";
                        return Err(self.sandbox.diagnose(symptom.to_owned()).await);
                    }
                    _ => shell.retire(),
                }
                Exit::Code(status.parse().unwrap_or(-1))
            }
            // No command can make its shell exit so.
            Ok(None) if shell.pipes.exited_with_0.load(Relaxed) => {
                return Err(SandboxError::Outage("the connection to the sandbox broke".to_owned()));
            }
            // The command killed its shell, or the sandbox is gone: the clean-up tells which.
            Ok(None) | Err(()) => {
                capture.push(&shell.unread);
                self.kill(&session).await?;
                if ending.is_err() { Exit::TimedOut } else { Exit::Code(137) }
            }
        };
        Ok(Finished { exit, output: capture.finish() })
    }

    /// An idle shell may have been killed, so a command counts as begun only once it says so.
    async fn begin(&self, call: &str, mark: &str) -> Result<(Shell, String), SandboxError> {
        loop {
            let idle = self.idle.lock().unwrap().pop();
            let was_idle = idle.is_some();
            let mut shell = match idle {
                Some(shell) => shell,
                None => self.open(self.user.as_deref()).await?,
            };
            match shell.ask(call, mark).await {
                Ok(session) => return Ok((shell, session)),
                Err(_) if was_idle => {}
                Err(said) => {
                    return Err(self
                        .sandbox
                        .diagnose(format!("cannot start a shell: {said}"))
                        .await);
                }
            }
        }
    }

    async fn kill(&self, session: &str) -> Result<(), SandboxError> {
        let mark = new_mark();
        let mut shell = self.open(Some(ROOT)).await?;
        match shell.ask(&format!("_f_kill {mark} {}\n", quote(session)), &mark).await {
            Ok(_) => Ok(()),
            Err(said) => Err(self.sandbox.diagnose(format!("cannot stop a command: {said}")).await),
        }
    }

    async fn open(&self, user: Option<&str>) -> Result<Shell, SandboxError> {
        let pipes = self.sandbox.open_shell(user, &self.env).await?;
        let mut shell = Shell { pipes, unread: Vec::new(), password: None };
        // A shell that is already dead shows at its first call, with what it printed.
        let _ = shell.pipes.input.write_all(PRELUDE.as_bytes()).await;
        Ok(shell)
    }
}

fn after(limit: Option<Duration>) -> BoxFuture<'static, ()> {
    limit.map_or(pending().boxed(), |limit| sleep(limit).boxed())
}

#[async_trait]
impl Workplace for Shells {
    fn workdir(&self) -> &str {
        self.sandbox.workdir()
    }

    async fn execute(
        &self,
        command: Command<'_>,
        limit: BoxFuture<'_, ()>,
        keep: usize,
    ) -> Result<Finished, SandboxError> {
        match command {
            Command::Theirs(command) => self.call(&quote(command), limit, keep).await,
            Command::Own(script) => self.call(&format!("{} own", quote(script)), limit, keep).await,
        }
    }

    /// The shell has read all of the line before it answers, so what is written later goes to the script.
    async fn start(&self, script: &str) -> Result<Process, SandboxError> {
        let (mark, folder, script) = (new_mark(), quote(self.workdir()), quote(script));
        let call = format!(
            "cd {folder} 2>/dev/null || cd /; printf '%s%s\\n' {mark} $$; eval {script}; exit\n"
        );
        let (Shell { pipes, unread, .. }, id) = self.begin(&call, &mark).await?;
        let early = stream::iter((!unread.is_empty()).then(|| unread.into()));
        Ok(Process { id, pipes: Pipes { output: early.chain(pipes.output).boxed(), ..pipes } })
    }

    async fn stop(&self, id: &str) -> Result<(), SandboxError> {
        self.kill(id).await
    }
}

struct Shell {
    pipes: Pipes,
    unread: Vec<u8>,
    /// Set while the shell is locked.
    password: Option<String>,
}

impl Shell {
    /// Sends a call, and gives the rest of the line that `mark` begins, or else what the shell said.
    async fn ask(&mut self, call: &str, mark: &str) -> Result<String, String> {
        let mut noise = Capture::new(1000);
        let call = match self.password.take() {
            Some(password) => &format!("\n{password}\n{call}"),
            None => call,
        };
        let exchange = async {
            let input = &mut self.pipes.input;
            let _ = input.write_all(call.as_bytes()).await.and(input.flush().await);
            self.line_after(mark, &mut noise).await
        };
        let answer = timeout(ANSWER_TIME, exchange).await.ok().flatten();
        answer.ok_or_else(|| {
            noise.push(&self.unread);
            let said = noise.finish().text();
            if said.trim().is_empty() {
                "it did not answer".to_owned()
            } else {
                said.trim().to_owned()
            }
        })
    }

    /// Captures up to `mark`, and gives the rest of that line. `None` if the shell ends first.
    async fn line_after(&mut self, mark: &str, capture: &mut Capture) -> Option<String> {
        loop {
            let found = memmem::find(&self.unread, mark.as_bytes());
            // The end of what has arrived may be the start of the mark.
            let before = found.unwrap_or(self.unread.len().saturating_sub(mark.len() - 1));
            capture.push(&self.unread[..before]);
            self.unread.drain(..before);
            if found.is_some()
                && let Some(end) = memchr::memchr(b'\n', &self.unread)
            {
                let line = String::from_utf8_lossy(&self.unread[mark.len()..end]).into_owned();
                self.unread.drain(..=end);
                return Some(line);
            }
            self.unread.extend_from_slice(&self.pipes.output.next().await?);
        }
    }

    fn retire(self) {
        let Pipes { input, output, .. } = self.pipes;
        tokio::spawn(async move {
            output.for_each(|_| async {}).await;
            drop(input);
        });
    }
}

fn new_mark() -> String {
    format!("{:032x}", rand::random::<u128>())
}
