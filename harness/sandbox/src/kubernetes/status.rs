//! What a pod's status means for a trial.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

use super::manifest::{COPIER, Identity, MAIN};

/// Of a pod that is starting.
pub(super) enum Stage {
    /// With the scheduler's reason, if it has given one.
    Unscheduled(Option<String>),
    Starting,
    WantsCopies,
    Running,
    /// Through no fault of its own, so another may do better.
    Lost(String),
    Unpullable {
        image: String,
        cause: String,
        /// The registry has said no, where it might have been merely away.
        is_final: bool,
    },
    Failed {
        container: String,
        problem: String,
        has_restarted: bool,
    },
}

/// Of a container that had started.
pub(super) enum Fate {
    Running,
    TakenAway(String),
    OutOfMemory,
    Exited,
}

pub(super) fn stage(pod: Option<&Pod>) -> Stage {
    let pod = match present(pod) {
        Ok(pod) => pod,
        Err(why) => return Stage::Lost(why),
    };
    if pod.spec.as_ref().is_none_or(|spec| spec.node_name.is_none()) {
        let mut conditions =
            pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        return Stage::Unscheduled(conditions.find_map(|condition| condition.message.clone()));
    }
    let is_running = |name: &str| {
        let state = containers(pod).find(|one| one.name == name).and_then(|one| one.state.as_ref());
        state.is_some_and(|state| state.running.is_some())
    };
    match containers(pod).find_map(trouble) {
        Some(trouble) => trouble,
        None if is_running(MAIN) && containers(pod).all(|one| one.ready) => Stage::Running,
        None if is_running(COPIER) => Stage::WantsCopies,
        None => Stage::Starting,
    }
}

pub(super) fn fate(pod: Option<&Pod>, identity: &Identity) -> Fate {
    let pod = match present(pod) {
        Ok(pod) => pod,
        Err(why) => return Fate::TakenAway(why),
    };
    let state = containers(pod)
        .find(|one| one.name == identity.container)
        .and_then(|one| one.state.as_ref());
    match state.and_then(|state| state.terminated.as_ref()) {
        None => Fate::Running,
        Some(end) if end.reason.as_deref() == Some("OOMKilled") => {
            match identity.has_memory_limit {
                true => Fate::OutOfMemory,
                false => Fate::TakenAway("the node ran out of memory".to_owned()),
            }
        }
        // Nothing inside can SIGKILL our process 1 (137); 255 is what a restarted node leaves.
        Some(end) if end.exit_code == 255 || (end.exit_code == 137 && identity.is_kept_alive) => {
            Fate::TakenAway("the container was stopped from outside".to_owned())
        }
        Some(_) => Fate::Exited,
    }
}

fn present(pod: Option<&Pod>) -> Result<&Pod, String> {
    let pod = pod.filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let pod = pod.ok_or("the pod was deleted or evicted")?;
    let Some(status) = &pod.status else { return Ok(pod) };
    let mut conditions = status.conditions.iter().flatten();
    let disruption = conditions.find(|one| one.type_ == "DisruptionTarget" && one.status == "True");
    let (reason, message) =
        disruption.map_or((&status.reason, &status.message), |one| (&one.reason, &one.message));
    match reason {
        Some(reason) => {
            Err(format!("the pod was ended ({reason}): {}", message.as_deref().unwrap_or_default()))
        }
        None => Ok(pod),
    }
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    lists.flatten().flatten()
}

fn trouble(status: &ContainerStatus) -> Option<Stage> {
    let (state, container) = (status.state.as_ref()?, status.name.clone());
    let earlier = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let is_unexpected = |code: i32| code != 0 || earlier.is_some() || container == MAIN;
    if let Some(end) =
        state.terminated.as_ref().or(earlier).filter(|end| is_unexpected(end.exit_code))
    {
        let problem = match end.reason.as_deref() {
            Some("StartError") => {
                format!("cannot start: {}", end.message.as_deref().unwrap_or_default())
            }
            _ => format!("exited with {}", end.exit_code),
        };
        return Some(Stage::Failed { container, problem, has_restarted: state.running.is_some() });
    }
    let waiting = state.waiting.as_ref()?;
    let cause = waiting.message.clone().unwrap_or_default();
    let is_throttled = ["QPS exceeded", "toomanyrequests", "Too Many Requests"]
        .iter()
        .any(|sign| cause.contains(sign));
    let is_final = ["not found", "unauthorized", "denied", "forbidden", "invalid"]
        .iter()
        .any(|sign| cause.to_lowercase().contains(sign));
    match waiting.reason.as_deref()? {
        "ImagePullBackOff" if !cause.contains("ErrImagePull") => None,
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" if !is_throttled => {
            Some(Stage::Unpullable { image: status.image.clone(), cause, is_final })
        }
        "CreateContainerConfigError" | "CreateContainerError" | "PostStartHookError" => {
            Some(Stage::Failed {
                container,
                problem: format!("cannot start: {cause}"),
                has_restarted: false,
            })
        }
        _ => None,
    }
}
