"""One runner with 1,000 trials at once. The cluster, its sandboxes and the model are all simulated, here.

The runner is the real one: it speaks TLS and WebSockets to this stand-in for an API server.
"""

import asyncio
import hashlib
import json
import os
import re
import resource
import ssl
import subprocess
import sys

from aiohttp import WSMsgType, web
from lab import Json, Lab, chat_reply, measure

TRIALS = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
TURNS, SECONDS_A_TURN = 20, 5
CALL = re.compile(
    rb"^(_f_run|_f_has_strays|echo) ([0-9a-f]{32})(.*)", re.MULTILINE | re.DOTALL
)
OUTPUT = b"a line of what the command printed\n" * 60
NODE = {
    "metadata": {"labels": {"kubernetes.io/arch": "amd64"}},
    "spec": {},
    "status": {"allocatable": {"cpu": "64", "memory": "1Ti"}},
}
MAIN = {
    "name": "main",
    "image": "",
    "imageID": "",
    "ready": True,
    "restartCount": 0,
    "state": {"running": {}},
}
RUNNING = {
    "spec": {"containers": [], "nodeName": "simulated"},
    "status": {"containerStatuses": [MAIN]},
}
pods: set[str] = set()
peaks = {"pods": 0, "thinking": 0, "now": 0}


async def shell(request: web.Request) -> web.StreamResponse:
    socket = web.WebSocketResponse(protocols=["v5.channel.k8s.io"])
    await socket.prepare(request)
    heard = b""
    async for message in socket:
        if message.type != WSMsgType.BINARY or message.data[0] == 255:
            break
        # A call may come in several messages.
        heard += message.data[1:]
        if heard.endswith(b"\n") and (call := CALL.search(heard)):
            heard = b""
            kind, mark, rest = call.groups()
            output = (
                b"reward.txt\n1\n"
                if b"head -c 65536" in rest
                else OUTPUT
                if b"work" in rest
                else b""
            )
            answer = (
                mark + b"7\n" + output + mark + b"0 0\n"
                if kind == b"_f_run"
                else mark + b"0\n"
            )
            await socket.send_bytes(b"\x01" + answer)
    return socket


async def api(request: web.Request) -> web.StreamResponse:
    body: Json = json.loads(await request.read() or "{}")
    if (
        "pods" in request.path
        and request.method == "POST"
        and "dryRun" not in request.query
    ):
        pods.add(body["metadata"]["name"])
        peaks["pods"] = max(peaks["pods"], len(pods))
    if request.method == "DELETE":
        pods.discard(request.path.split("/")[-1])
        return web.json_response({"status": "Success"})
    if "selfsubject" in request.path:
        return web.json_response(body | {"status": {"allowed": True}})
    if request.method != "GET":
        return web.json_response(body)
    return web.json_response(
        RUNNING
        if "pods" in request.path
        else {"items": [NODE] * ("nodes" in request.path)}
    )


async def model(request: web.Request) -> web.StreamResponse:
    turn = (await request.read()).count(b'"role":"tool"')
    peaks["now"] += 1
    peaks["thinking"] = max(peaks["thinking"], peaks["now"])
    await asyncio.sleep(SECONDS_A_TURN)
    peaks["now"] -= 1
    calls = [("shell", {"command": f"work {turn}"})] * (turn < TURNS)
    return web.Response(body=chat_reply(calls), content_type="text/event-stream")


async def registry(request: web.Request) -> web.StreamResponse:
    config = {
        "mediaType": "application/vnd.oci.image.config.v1+json",
        "size": 2,
        "digest": f"sha256:{hashlib.sha256(b'{}').hexdigest()}",
    }
    return web.json_response(
        {"schemaVersion": 2, "config": config, "layers": []}
        if "manifests" in request.path
        else {}
    )


async def main() -> None:
    lab, app = Lab(), web.Application()
    app.router.add_get("/api/v1/namespaces/default/pods/{pod}/exec", shell)
    for path, handler in (("/api", api), ("/v1/", model), ("/v2/", registry)):
        app.router.add_route("*", path + "{rest:.*}", handler)
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=simulated -addext subjectAltName=IP:127.0.0.1 -keyout key -out certificate"
    await asyncio.to_thread(
        subprocess.run, make.split(), cwd=lab.folder, check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(lab.folder / "certificate", lab.folder / "key")
    server = web.AppRunner(app, access_log=None)
    await server.setup()
    for context in (tls, None):
        await web.TCPSite(
            server, "127.0.0.1", 0, ssl_context=context, backlog=4096
        ).start()
    secure, plain = (f"127.0.0.1:{port}" for _, port in server.addresses)
    cluster = {"server": f"https://{secure}", "certificate-authority": "certificate"}
    config = {
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
    }
    lab.write("kubeconfig", json.dumps(config))
    lab.write(
        "factory.toml",
        f"providers.simulated = {{ base_url = 'http://{plain}/v1', simulated = true, max_requests = {TRIALS} }}",
    )
    lab.task("a")
    lab.write("tasks/a/task.toml", f"[environment]\ndocker_image = '{plain}/simulated'")
    os.environ["KUBECONFIG"] = "kubeconfig"
    line = (
        f"run --sandbox kubernetes -p tasks -m simulated/model -k {TRIALS} -n {TRIALS}"
    )
    wall, cpu, megabytes = await asyncio.to_thread(
        measure, ["taskset", "--cpu-list", "0", lab.binary, *line.split()], lab.folder
    )
    found = lab.json(
        "sql",
        "select sum(reward) as passed, sum(requests) as requests, max(try_number) as tries from trials",
    )
    assert (
        found == [{"passed": TRIALS, "requests": TRIALS * (TURNS + 1), "tries": 1}]
        and not pods
    ), found
    print(
        f"Simulated: {peaks['pods']} pods and {peaks['thinking']} model requests at once, {TURNS} turns of {SECONDS_A_TURN} s: "
        f"{wall:.0f} s, {megabytes:.0f} MB, {cpu / wall:.2f} cores"
    )


resource.setrlimit(
    resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2
)
asyncio.run(main())
