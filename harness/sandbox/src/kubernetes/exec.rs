//! A command in a container, over the API server's WebSocket.

use std::future::pending;

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::AttachParams};
use tokio::{
    io::{self, AsyncWriteExt, DuplexStream},
    sync::oneshot,
    time::timeout,
};

use super::{ANSWER_TIME, describe};

const BUFFER_BYTES: usize = 32 << 10;

#[derive(Debug, Eq, PartialEq)]
pub(super) enum Ending {
    Exited(i32),
    /// The container's runtime could not start it.
    Refused(String),
    /// The connection broke, which nothing in the container can bring about.
    Cut,
}

/// Its stdin and stdout. `ended` is called before the output ends.
pub(super) async fn start(
    pods: &Api<Pod>,
    (pod, container): (&str, &str),
    command: Vec<String>,
    ended: impl FnOnce(&Ending) + Send + 'static,
) -> Result<(DuplexStream, oneshot::Receiver<Ending>), String> {
    let options = AttachParams::default()
        .container(container)
        .stdin(true)
        .stderr(false)
        .max_stdin_buf_size(BUFFER_BYTES)
        .max_stdout_buf_size(BUFFER_BYTES);
    let mut process = timeout(ANSWER_TIME, pods.exec(pod, command, &options))
        .await
        .map_err(|_| "the cluster did not answer".to_owned())?
        .map_err(describe)?;
    let (mut stdin, mut stdout) =
        process.stdin().zip(process.stdout()).expect("both were asked for");
    let ((theirs, ours), (tell, ending)) = (io::duplex(BUFFER_BYTES), oneshot::channel());
    // The library's stdin neither closes when it is dropped nor fails once the command has ended.
    tokio::spawn(async move {
        let (mut input, mut output) = io::split(ours);
        let feed = async {
            let _ = io::copy(&mut input, &mut stdin).await;
            let _ = stdin.shutdown().await;
            pending().await
        };
        let drained = tokio::select! { drained = io::copy(&mut stdout, &mut output) => drained, never = feed => never };
        if drained.is_err() {
            return;
        }
        let ending = match OptionFuture::from(process.take_status()).await.flatten() {
            None => Ending::Cut,
            Some(status) if status.status.as_deref() == Some("Success") => Ending::Exited(0),
            Some(status) => {
                let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
                let code =
                    causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
                let why = status.message.unwrap_or_default();
                match code.and_then(|code| code.message?.parse().ok()) {
                    Some(code) => Ending::Exited(code),
                    None if why.contains("executing command in container") => Ending::Refused(why),
                    // The API server takes the connection before it has reached the node.
                    None => Ending::Cut,
                }
            }
        };
        if let Ending::Refused(why) = &ending {
            let _ = output.write_all(why.as_bytes()).await;
        }
        ended(&ending);
        let _ = tell.send(ending);
    });
    Ok((theirs, ending))
}
