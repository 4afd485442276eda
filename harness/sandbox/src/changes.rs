//! Lists the files that changed in a sandbox, even after the agent replaced the tools to do so.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{Sandbox, SandboxError, Shells, quote};

const FUNCTIONS: &str = include_str!("changes.sh");
const SCAN_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_SCAN_BYTES: usize = 64 << 20;

/// The result of one scan. Paths are absolute, and pass through no symbolic link.
#[derive(Debug, Default)]
pub struct Changes {
    /// The files and links that were created, written, renamed or given another mode.
    pub paths: BTreeSet<String>,
    /// The files in the directories of `PATH`.
    pub programs: BTreeSet<String>,
    /// False if the scan ran the sandbox's own `find` or `stat`, which the agent can replace.
    pub is_trusted: bool,
    /// False if the scan timed out, or printed more than its limit.
    pub is_complete: bool,
    time: String,
}

/// A root shell that starts before the agent does, and holds a private copy of the scanner.
pub struct ChangeMonitor {
    shells: Arc<Shells>,
    start: Changes,
}

impl ChangeMonitor {
    /// Starts monitoring `sandbox`. Call it before anything untrusted runs there.
    pub async fn start(sandbox: &Arc<dyn Sandbox>) -> Result<Self, SandboxError> {
        let shells = Arc::new(Shells::new(sandbox.clone(), None, &[])).as_root();
        shells.builtin("_f_copy_scanner").await?;
        let start = run_scan(&shells, "print_programs; print_time").await?;
        Ok(Self { shells, start })
    }

    /// Returns the monitor's root shells.
    pub fn shells(&self) -> &Arc<Shells> {
        &self.shells
    }

    /// Protects the monitor's shell from injected input until its next use.
    pub async fn lock(&self) -> Result<(), SandboxError> {
        self.shells.lock().await
    }

    /// Returns the files that were in the directories of `PATH` at the start.
    pub fn initial_programs(&self) -> &BTreeSet<String> {
        &self.start.programs
    }

    /// Lists what changed since the start, outside the directories that match `skipped_globs`.
    pub async fn list_changes(&self, skipped_globs: &[&str]) -> Result<Changes, SandboxError> {
        let patterns = quote(&[&["/proc", "/sys", "/dev"], skipped_globs].concat().join("|"));
        let since = quote(&self.start.time);
        let script =
            format!("skipped_patterns={patterns}; print_programs; print_changes {since} /");
        run_scan(&self.shells, &script).await
    }

    /// Lists the files of the Debian packages that were installed or upgraded since the start.
    pub async fn list_package_files(&self) -> Result<BTreeSet<String>, SandboxError> {
        let changed = self.list_changes_since(&self.start.time, &["/var/lib/dpkg/info"]).await?;
        let lists = changed.iter().filter(|path| path.ends_with(".list"));
        let lists: Vec<String> = lists.map(|path| quote(path)).collect();
        let script = format!("cat /dev/null {}", lists.join(" "));
        let finished = self.shells.run_own(&script, Some(SCAN_TIMEOUT), MAX_SCAN_BYTES).await?;
        // A package may name /lib/x where /lib is a link to /usr/lib.
        let spell_both_ways = |path: &str| [path.to_owned(), format!("/usr{path}")];
        Ok(finished.output.text().lines().flat_map(spell_both_ways).collect())
    }

    /// Returns the sandbox's current time, for `list_changes_since`.
    pub async fn get_time(&self) -> Result<String, SandboxError> {
        Ok(run_scan(&self.shells, "print_time").await?.time)
    }

    /// Lists what changed under `roots` after `time`.
    pub async fn list_changes_since(
        &self,
        time: &str,
        roots: &[&str],
    ) -> Result<BTreeSet<String>, SandboxError> {
        let roots: Vec<String> = roots.iter().map(|root| quote(root)).collect();
        let script = format!(
            "skipped_patterns=/proc skips_first_second=1; print_changes {} {}",
            quote(time),
            roots.join(" ")
        );
        Ok(run_scan(&self.shells, &script).await?.paths)
    }
}

async fn run_scan(shells: &Shells, script: &str) -> Result<Changes, SandboxError> {
    let script = format!("{FUNCTIONS}\n{script}");
    let finished = shells.run_own(&script, Some(SCAN_TIMEOUT), MAX_SCAN_BYTES).await?;
    let mut changes = parse_records(&finished.output.text());
    changes.is_complete &= finished.output.omitted == 0;
    Ok(changes)
}

fn parse_records(output: &str) -> Changes {
    let mut changes = Changes::default();
    for record in output.split('\0') {
        match record.split_at_checked(1) {
            Some(("C", path)) => drop(changes.paths.insert(path.to_owned())),
            Some(("P", path)) => drop(changes.programs.insert(path.to_owned())),
            Some(("T", time)) => changes.time = time.trim_end_matches(['%', 'N', '.']).to_owned(),
            Some(("S", _)) => changes.is_trusted = true,
            Some(("E", _)) => changes.is_complete = true,
            _ => {}
        }
    }
    changes
}
