//! What this engine cannot give a task, said before the run.

use anyhow::{Result, ensure};
use factory_datasets::{Image, Network, Task};

use super::{
    Engine,
    build::{has_heredoc, names_syntax},
};

const FIRST_WITH_HEREDOCS: u32 = 23;

impl Engine {
    /// Gives warnings for what it can give only in part.
    pub(super) fn check(&self, tasks: &[&Task]) -> Result<Vec<String>> {
        let (mut errors, mut short_of) = (Vec::new(), Vec::new());
        for task in tasks {
            for (environment, service) in task.environments().flat_map(|environment| {
                environment.services.iter().map(move |service| (environment, service))
            }) {
                let is_confined = environment.is_filtered() || environment.network == Network::None;
                let needs_heredocs = match &service.image {
                    Image::Built(build) => has_heredoc(build) && !names_syntax(build),
                    Image::Named(_) => false,
                };
                let refusals = [
                    (
                        service.gpus > 0 && !self.has_gpus,
                        "it needs a GPU (`gpus`), and this engine has no NVIDIA runtime",
                    ),
                    (
                        needs_heredocs && self.major_version < FIRST_WITH_HEREDOCS,
                        "its Dockerfile has a heredoc, which needs Docker 23 or later",
                    ),
                    (
                        is_confined && service.network_mode.as_deref() == Some("host"),
                        "its network cannot be limited while it uses the host's",
                    ),
                ];
                errors.extend(
                    refusals
                        .iter()
                        .filter(|(applies, _)| *applies)
                        .map(|(_, cause)| format!("{}: {cause}", task.folder.display())),
                );
                if service.cpus > Some(self.cpus as f64)
                    || service.memory_bytes > Some(self.memory_bytes)
                {
                    short_of.push(task.name.as_str());
                }
            }
        }
        ensure!(
            errors.is_empty(),
            "{}\nhint: leave such tasks out with -x, or use another engine",
            errors.join("\n")
        );
        short_of.dedup();
        let (cpus, gigabytes) = (self.cpus, self.memory_bytes >> 30);
        let warning = format!(
            "the engine has {cpus} cores and {gigabytes} GiB, less than these tasks ask for: {}",
            short_of.join(", ")
        );
        Ok((!short_of.is_empty()).then_some(warning).into_iter().collect())
    }
}
