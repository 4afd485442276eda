//! Reaches one server over its transport, and keeps it until the session ends.

use std::{env, io, sync::Mutex, time::Duration};

use anyhow::{Context, Result, anyhow};
use backon::{ConstantBuilder, Retryable};
use factory_datasets::{McpServer, Transport};
use factory_sandbox::{Command, Workplace, quote};
use futures::{FutureExt, StreamExt, future::ready, sink};
use regex::{Captures, Regex};
use reqwest::{Client, Url, header::HeaderMap};
use rmcp::{
    RoleClient, ServiceExt,
    service::{RunningService, RxJsonRpcMessage, TxJsonRpcMessage},
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use sse_stream::SseByteStream;
use tokio::time::{sleep, timeout};
use tokio_util::{io::StreamReader, sync::CancellationToken};

use super::{Connected, Server, tunnel::Tunnel};
use crate::tools::Scratch;

/// A server may have to download itself first.
const START_TIME: Duration = Duration::from_secs(120);

/// A task's server starts with its container, and so may not listen yet.
const UNTIL_LISTENING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).with_max_times(40);

type Service = RunningService<RoleClient, ()>;

pub(super) async fn serve(
    server: &Server,
    place: &dyn Workplace,
    scratch: &Scratch,
    closing: &CancellationToken,
) {
    let settings = &server.settings;
    let tunnel = settings
        .url
        .as_deref()
        .filter(|_| server.is_tasks)
        .map(|url| Tunnel::open(url, place))
        .transpose();
    let (process, errors) = (Mutex::new(None), scratch.new_path("mcp"));
    let connect = async {
        let tunnel = tunnel.as_ref().map_err(|cause| anyhow!("{cause}"))?;
        let service = match settings.transport() {
            Transport::Stdio => {
                let started = place
                    .start(&format!(
                        "{}; exec {} 2>{}",
                        scratch.make(),
                        command_line(settings),
                        quote(&errors)
                    ))
                    .await?;
                *process.lock().unwrap() = Some(started.id);
                ().serve((
                    StreamReader::new(started.pipes.output.map(io::Result::Ok)),
                    started.pipes.input,
                ))
                .await?
            }
            transport => {
                let connect = || over_http(server, transport, tunnel.as_ref());
                connect.retry(UNTIL_LISTENING).sleep(sleep).when(|_| server.is_tasks).await?
            }
        };
        let tools = service
            .list_all_tools()
            .await?
            .iter()
            .map(serde_json::to_value)
            .collect::<Result<_, _>>()?;
        let instructions =
            service.peer_info().and_then(|info| info.instructions.clone()).unwrap_or_default();
        Ok::<_, anyhow::Error>((
            Connected { peer: service.peer().clone(), instructions, tools },
            service,
        ))
    };
    let keep = async {
        let (connected, _service) = match timeout(START_TIME, connect)
            .await
            .context("it did not start in time")
            .flatten()
        {
            Ok((connected, service)) => (Ok(connected), Some(service)),
            Err(cause) => {
                let tail = format!("tail -c 400 {} 2>/dev/null", quote(&errors));
                let said = place
                    .execute(Command::Own(&tail), sleep(START_TIME).boxed(), 1000)
                    .await
                    .map(|said| said.output.text());
                let said = said.ok().filter(|said| !said.trim().is_empty());
                (
                    Err(said
                        .unwrap_or_else(|| format!("{:.300}", cause.root_cause().to_string()))
                        .trim()
                        .to_owned()),
                    None,
                )
            }
        };
        let _ = server.connected.set(connected);
        closing.cancelled().await;
    };
    let carry = futures::future::OptionFuture::from(
        tunnel.iter().flatten().next().map(|tunnel| tunnel.carry(closing)),
    );
    tokio::join!(closing.run_until_cancelled(keep), carry);
    if let Some(id) = process.into_inner().unwrap() {
        // If the sandbox is gone, so is the server.
        let _ = place.stop(&id).await;
    }
}

fn command_line(settings: &McpServer) -> String {
    let variables = settings.env.iter().map(|(name, value)| quote(&format!("{name}={value}")));
    let words = settings.command.iter().chain(&settings.args).map(|word| quote(word));
    ["env".to_owned()].into_iter().chain(variables).chain(words).collect::<Vec<_>>().join(" ")
}

/// A harness's own headers may name variables of this machine. They are sent from here, and enter no sandbox.
fn headers(server: &Server) -> Result<HeaderMap> {
    let (variable, mut headers) = (Regex::new(r"\$\{(\w+)\}")?, HeaderMap::new());
    for (name, value) in &server.settings.headers {
        let mut unset = None;
        let filled = |found: &Captures| {
            env::var(&found[1])
                .inspect_err(|_| unset = Some(found[1].to_owned()))
                .unwrap_or_default()
        };
        let value =
            if server.is_tasks { value.into() } else { variable.replace_all(value, filled) };
        anyhow::ensure!(unset.is_none(), "{} is not set", unset.unwrap_or_default());
        headers.insert(reqwest::header::HeaderName::try_from(name)?, value.parse()?);
    }
    Ok(headers)
}

async fn over_http(
    server: &Server,
    transport: Transport,
    tunnel: Option<&Tunnel<'_>>,
) -> Result<Service> {
    let url: Url = server.settings.url.as_deref().unwrap_or_default().parse()?;
    let client = factory_models::http_client().default_headers(headers(server)?);
    let client = tunnel
        .into_iter()
        .fold(client, |client, tunnel| client.no_proxy().unix_socket(tunnel.socket()))
        // Servers close an idle connection after as little as 2 s, and a call that meets the close cannot safely be sent again.
        .pool_idle_timeout(Duration::from_secs(1))
        .build()?;
    if transport == Transport::Sse {
        return over_sse(client, url).await;
    }
    let config =
        StreamableHttpClientTransportConfig::with_uri(url.as_str()).max_concurrent_requests(64);
    Ok(().serve(StreamableHttpClientTransport::with_client(client, config)).await?)
}

/// The transport of 2024, which is still the default in Harbor's tasks and which the library has dropped.
async fn over_sse(client: Client, url: Url) -> Result<Service> {
    let response = client
        .get(url.clone())
        .header("accept", "text/event-stream")
        .send()
        .await?
        .error_for_status()?;
    let mut events = SseByteStream::new(response.bytes_stream())
        .take_while(|event| ready(event.is_ok()))
        .filter_map(|event| ready(event.ok().and_then(|event| event.data)))
        .boxed();
    let endpoint = url.join(&events.next().await.context("it named no endpoint")?)?;
    anyhow::ensure!(endpoint.origin() == url.origin(), "it named an endpoint on another host");
    let post = move |(), message: TxJsonRpcMessage<RoleClient>| {
        client
            .post(endpoint.clone())
            .json(&message)
            .send()
            .map(|sent| sent?.error_for_status().map(drop))
    };
    let messages = events
        .filter_map(|data| ready(serde_json::from_str::<RxJsonRpcMessage<RoleClient>>(&data).ok()));
    Ok(().serve((Box::pin(sink::unfold((), post)), messages)).await?)
}
