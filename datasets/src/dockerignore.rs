//! `.dockerignore`, which the engine leaves to its client. Unlike `.gitignore`, its patterns are
//! anchored at the root, and `!` can bring a file back from an ignored folder.

use std::path::Path;

use anyhow::{Result, anyhow};
use globset::GlobBuilder;

use crate::Files;

pub(crate) fn apply(context: Files, dockerfile: &str) -> Result<Files> {
    let text = context
        .text(format!("{dockerfile}.dockerignore"))
        .or_else(|| context.text(".dockerignore"));
    let mut rules = Vec::new();
    for line in text
        .iter()
        .flat_map(|text| text.lines())
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let pattern =
            line.trim_start_matches('!').trim().trim_start_matches("./").trim_matches('/');
        let glob = GlobBuilder::new(pattern).literal_separator(true).build();
        let glob =
            glob.map_err(|cause| anyhow!(".dockerignore: {cause}\nhint: correct that pattern"))?;
        rules.push((glob.compile_matcher(), line.starts_with('!')));
    }
    let is_kept = |path: &Path| {
        let applies = |glob: &globset::GlobMatcher| {
            path.ancestors().any(|part| !part.as_os_str().is_empty() && glob.is_match(part))
        };
        rules.iter().rfind(|(glob, _)| applies(glob)).is_none_or(|(_, keeps)| *keeps)
    };
    Ok(context.filter(|path| path == Path::new(dockerfile) || is_kept(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_anchored_and_the_last_match_wins() {
        let names = ["Dockerfile", "a.log", "sub/b.log", "data/big", "data/keep", "sub/x/c.tmp"];
        let files = names.iter().fold(Files::default(), |files, name| files.with_script(name, ""));
        let kept = apply(
            files.with_script(
                ".dockerignore",
                "# no\n*.log\n/data/\n!data/keep\n**/*.tmp\nDockerfile\n.*",
            ),
            "Dockerfile",
        )
        .unwrap();
        assert_eq!(
            kept.iter().map(|(path, _)| path.to_str().unwrap()).collect::<Vec<_>>(),
            ["Dockerfile", "data/keep", "sub/b.log"]
        );
    }
}
