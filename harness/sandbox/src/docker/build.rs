//! One build, pull or push.

use bollard::{
    Docker,
    auth::DockerCredentials,
    models::BuildInfoAux,
    query_parameters::{
        BuildImageOptions, BuilderVersion, CreateImageOptions, PushImageOptions,
        RemoveImageOptions, TagImageOptions,
    },
};
use docker_credential::DockerCredential;
use factory_datasets::Build;
use futures::TryStreamExt;

use super::{chunks, describe, outage};
use crate::{SandboxError, capture::Capture, script::archive};

const DOCKER_HUB: &str = "https://index.docker.io/v1/";
const BUILDKIT_ONLY: [&str; 10] = [
    "--mount",
    "--chmod",
    "--link",
    "--network",
    "--checksum",
    "--parents",
    "--exclude",
    "TARGETARCH",
    "TARGETPLATFORM",
    "BUILDPLATFORM",
];

pub(super) async fn pull(docker: &Docker, name: &str, platform: &str) -> Result<(), SandboxError> {
    // With no tag at all, the engine would pull every tag of the repository.
    let has_tag = name.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
    let options = CreateImageOptions {
        from_image: Some(name.to_owned()),
        tag: (!has_tag).then(|| "latest".to_owned()),
        platform: platform.to_owned(),
        ..Default::default()
    };
    let progress =
        docker.create_image(Some(options), None, credentials(name).map(|(_, login)| login));
    progress
        .try_for_each(|_| async { Ok(()) })
        .await
        .map_err(|cause| outage(&format!("pull {name}"), cause))
}

pub(super) async fn push(
    docker: &Docker,
    image: &str,
    repository: &str,
    tag: &str,
) -> Result<(), SandboxError> {
    let (repo, tag, name) =
        (Some(repository.to_owned()), Some(tag.to_owned()), format!("{repository}:{tag}"));
    let pushed = async {
        docker.tag_image(image, Some(TagImageOptions { repo, tag: tag.clone() })).await?;
        let (options, login) = (PushImageOptions { tag, ..Default::default() }, credentials(&name));
        docker
            .push_image(repository, Some(options), login.map(|(_, login)| login))
            .try_for_each(|_| async { Ok(()) })
            .await
    };
    let pushed = pushed.await.map_err(|cause| outage(&format!("push {name}"), cause));
    // The image keeps its own name.
    let _ = docker.remove_image(&name, None::<RemoveImageOptions>, None).await;
    pushed
}

/// The classic builder works on every engine, so BuildKit is used only where the Dockerfile needs it.
pub(super) async fn build(
    docker: &Docker,
    tag: &str,
    build: &Build,
    platform: &str,
) -> Result<(), SandboxError> {
    let uses_feature = build
        .instructions()
        .iter()
        .any(|line| BUILDKIT_ONLY.iter().any(|feature| has_word(line, feature)));
    let needs_buildkit = uses_feature || has_heredoc(build) || names_syntax(build);
    let options = BuildImageOptions {
        dockerfile: build.dockerfile.clone(),
        t: Some(tag.to_owned()),
        rm: true,
        forcerm: true,
        buildargs: Some(build.arguments.iter().cloned().collect()),
        target: build.target.clone().unwrap_or_default(),
        platform: platform.to_owned(),
        version: if needs_buildkit {
            BuilderVersion::BuilderBuildKit
        } else {
            BuilderVersion::BuilderV1
        },
        session: needs_buildkit.then(|| format!("{:032x}", rand::random::<u128>())),
        ..Default::default()
    };
    let logins = build.bases().iter().filter_map(|base| credentials(base)).collect();
    let context = bollard::body_try_stream(chunks(archive(&build.context, "").await?));
    let mut log = Capture::new(2000);
    let built = docker.build_image(options, Some(logins), Some(context)).try_for_each(|info| {
        log.push(info.stream.unwrap_or_default().as_bytes());
        if let Some(BuildInfoAux::BuildKit(status)) = info.aux {
            status.logs.iter().for_each(|line| log.push(&line.msg));
        }
        async { Ok(()) }
    });
    built.await.map_err(|cause| {
        SandboxError::Outage(format!(
            "cannot build the image: {}\n{}",
            describe(cause),
            log.finish().text().trim()
        ))
    })
}

fn has_word(line: &str, word: &str) -> bool {
    line.split(|letter: char| !(letter.is_alphanumeric() || "-_".contains(letter)))
        .any(|found| found == word)
}

/// As in `RUN cat <<EOF`, and not within a quoted string.
pub(super) fn has_heredoc(build: &Build) -> bool {
    let opens = |word: &str| {
        word.strip_prefix("<<").is_some_and(|name| !name.is_empty() && !name.starts_with('<'))
    };
    build
        .instructions()
        .iter()
        .any(|line| shlex::split(line).is_some_and(|words| words.iter().any(|word| opens(word))))
}

pub(super) fn names_syntax(build: &Build) -> bool {
    let text = build.context.text(&build.dockerfile).unwrap_or_default();
    text.lines()
        .next()
        .is_some_and(|first| first.replace(' ', "").to_lowercase().starts_with("#syntax="))
}

/// What `docker login` stored for the image's registry, with the registry's name.
pub(crate) fn credentials(image: &str) -> Option<(String, DockerCredentials)> {
    let host = image
        .split_once('/')
        .map(|(host, _)| host)
        .filter(|host| host.contains(['.', ':']) && *host != "docker.io");
    let registry = host.unwrap_or(DOCKER_HUB).to_owned();
    let login = match docker_credential::get_credential(&registry).ok()? {
        DockerCredential::IdentityToken(token) => {
            DockerCredentials { identitytoken: Some(token), ..Default::default() }
        }
        DockerCredential::UsernamePassword(user, password) => DockerCredentials {
            username: Some(user),
            password: Some(password),
            ..Default::default()
        },
    };
    Some((registry, login))
}
