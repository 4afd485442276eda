//! The file in which Harbor keeps an installed agent's stdout and stderr.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::Path,
};

use crate::source::Source;

const TAIL_BYTES: u64 = 64 << 10;

/// Returns the last lines that `agent_name` printed in `trial_directory`, or nothing without a log.
pub(super) fn read_output_tail(
    source: &Source,
    trial_directory: &Path,
    agent_name: &str,
) -> String {
    let file_names = ["txt", "jsonl"].map(|extension| format!("agent/{agent_name}.{extension}"));
    let paths = file_names.iter().filter_map(|name| trial_directory.join(name).canonicalize().ok());
    // Neither the agent's name nor a link may lead out of the trial's directory.
    let mut paths = paths.filter(|path| path.starts_with(trial_directory) && path.is_file());
    let tail =
        paths.next().and_then(|path| source.or_skip(&path, read_tail(&path).map_err(Into::into)));
    tail.unwrap_or_default()
}

/// Returns the complete lines in the last `TAIL_BYTES` of the file.
fn read_tail(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let offset = file.metadata()?.len().saturating_sub(TAIL_BYTES);
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = if offset == 0 { &text } else { text.split_once('\n').unwrap_or_default().1 };
    Ok(lines.to_owned())
}
