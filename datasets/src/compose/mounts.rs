//! A service's `volumes`.

use std::path::Path;

use super::{
    Project,
    file::{Either, MountConfig},
};
use crate::{Mount, loader::Loader, values::resolve};

/// With its place in the container.
pub(super) fn load(
    loader: &mut Loader,
    project: &Project,
    written: Either<String, MountConfig>,
) -> Option<(String, Mount)> {
    let MountConfig { kind, source, target, read_only } = match written {
        Either::Long(config) => config,
        Either::Short(line) => match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [source, target, ref options @ ..] => MountConfig {
                source: Some(source.to_owned()),
                target: target.to_owned(),
                read_only: options
                    .iter()
                    .flat_map(|options| options.split(','))
                    .any(|option| option == "ro"),
                ..MountConfig::default()
            },
            _ => MountConfig { target: line, ..MountConfig::default() },
        },
    };
    let Some(inner_target) =
        target.strip_prefix('/').and_then(|target| resolve("".as_ref(), target))
    else {
        loader.malformed(
            project.file,
            &format!("the volume's target `{target}` is not an absolute path"),
            "start it with /",
        );
        return None;
    };
    let is_log = |source: &str| project.logs.iter().any(|(variable, _)| variable == source);
    let is_path = |source: &str| {
        !is_log(source)
            && (kind == "bind" || source.starts_with(['.', '~']) || source.contains('/'))
    };
    let mount = match source {
        _ if kind == "tmpfs" => Mount::Tmpfs { options: String::new() },
        Some(source) if is_path(&source) => {
            match resolve(project.folder(), &source).filter(|_| !source.starts_with('~')) {
                Some(own)
                    if !own.as_os_str().is_empty()
                        && !loader.files.contains(&own)
                        && loader.folder.join(&own).exists() =>
                {
                    loader.malformed(
                        project.file,
                        &format!("the volume `{source}` is no part of the task"),
                        "move it into environment/",
                    );
                    return None;
                }
                Some(own) => Mount::Copy(loader.files.moved(&own, &inner_target)),
                None => host(loader, project, &source, read_only)?,
            }
        }
        name => Mount::Volume { name, read_only },
    };
    Some((target, mount))
}

fn host(loader: &mut Loader, project: &Project, source: &str, read_only: bool) -> Option<Mount> {
    // With links and `..` worked out, so that neither can lead out of what was allowed.
    let path = loader.folder.join(project.folder()).join(source).canonicalize().ok();
    let allows =
        |path: &Path| {
            loader.permissions.mounts.iter().any(|allowed| {
                allowed.canonicalize().is_ok_and(|allowed| path.starts_with(allowed))
            })
        };
    let path = path.filter(|path| allows(path));
    if path.is_none() {
        let what =
            if source.ends_with("docker.sock") { "the Docker socket" } else { "the host path" };
        loader.not_allowed(
            project.file,
            &format!("{what} {source}"),
            &format!("--allow-mount {source}"),
        );
    }
    Some(Mount::Host { path: path?, read_only })
}
