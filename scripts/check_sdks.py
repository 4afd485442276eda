"""The official SDKs parse the simulated server's streams, and our requests fit their types."""

import json
import types
import typing
import urllib.request
from collections import Counter, abc
from typing import Any

import anthropic
import openai
from anthropic.types import message_create_params
from google import genai
from lab import Json, Lab, serve
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params
from typing_extensions import get_type_hints, is_typeddict

KNOWN, UNKNOWN = "Do the task called a.", "Hello."
SCHEMA: dict[str, object] = {
    "type": "object",
    "properties": {"command": {"type": "string"}},
}
# What a simulated model does first with a task that it knows, and says of any other.
EXPECTED = {
    KNOWN: ("", [{"command": "ls -la"}, {"command": "pwd"}]),
    UNKNOWN: ("I am a simulated model, and cannot do this.", []),
}
Parsed = tuple[str, list[Any], int]


def by_anthropic(url: str, prompt: str) -> Parsed:
    client = anthropic.Anthropic(
        base_url=url.removesuffix("/v1"),
        api_key="none",
        _strict_response_validation=True,
    )
    with client.messages.stream(
        model="aster-max",
        max_tokens=99,
        messages=[{"role": "user", "content": prompt}],
        tools=[{"name": "shell", "input_schema": SCHEMA}],
    ) as stream:
        message = stream.get_final_message()
    assert message.content[0].type == "thinking" and message.content[0].signature
    text = "".join(block.text for block in message.content if block.type == "text")
    calls = [block.input for block in message.content if block.type == "tool_use"]
    return text, calls, message.usage.output_tokens


def openai_client(url: str) -> openai.OpenAI:
    return openai.OpenAI(base_url=url, api_key="none", _strict_response_validation=True)


def by_responses(url: str, prompt: str) -> Parsed:
    with openai_client(url).responses.stream(
        model="aster-max",
        input=prompt,
        tools=[
            {"type": "function", "name": "shell", "parameters": SCHEMA, "strict": False}
        ],
    ) as stream:
        response = stream.get_final_response()
    assert response.usage
    calls = [
        json.loads(item.arguments)
        for item in response.output
        if item.type == "function_call"
    ]
    return response.output_text, calls, response.usage.output_tokens


def by_chat(url: str, prompt: str) -> Parsed:
    with openai_client(url).chat.completions.stream(
        model="aster-max",
        messages=[{"role": "user", "content": prompt}],
        tools=[
            {"type": "function", "function": {"name": "shell", "parameters": SCHEMA}}
        ],
    ) as stream:
        completion = stream.get_final_completion()
    assert completion.usage
    message = completion.choices[0].message
    calls = [json.loads(call.function.arguments) for call in message.tool_calls or []]
    return message.content or "", calls, completion.usage.completion_tokens


def by_gemini(url: str, prompt: str) -> Parsed:
    client = genai.Client(
        api_key="none", http_options={"base_url": url.removesuffix("/v1")}
    )
    tool = genai.types.Tool(
        function_declarations=[genai.types.FunctionDeclaration(name="shell")]
    )
    config = genai.types.GenerateContentConfig(tools=[tool])
    chunks = list(
        client.models.generate_content_stream(
            model="aster-max", contents=prompt, config=config
        )
    )
    parts = [part for chunk in chunks for part in chunk.parts or []]
    usage = chunks[-1].usage_metadata
    assert usage and any(part.thought_signature for part in parts)
    text = "".join(part.text or "" for part in parts if not part.thought)
    calls = [part.function_call.args for part in parts if part.function_call]
    return (
        text,
        calls,
        (usage.candidates_token_count or 0) + (usage.thoughts_token_count or 0),
    )


def origin_of(kind: Any) -> Any:
    return typing.get_origin(kind)


def fits(value: Any, kind: Any) -> bool:
    """Stricter than the SDKs, which do not check a request: an unknown key does not fit."""
    origin = origin_of(kind)
    arguments = typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, arguments[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is typing.Literal:
        return value in arguments
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        required = {
            key for key, hint in hints.items() if origin_of(hint) is typing.Required
        }
        return (
            isinstance(value, dict)
            and required <= value.keys() <= hints.keys()
            and all(fits(field, hints[key]) for key, field in value.items())
        )
    if origin is dict:
        return isinstance(value, dict)
    if origin in (list, abc.Iterable, abc.Sequence):
        return isinstance(value, list) and all(
            fits(item, arguments[0]) for item in value
        )
    return origin is None and isinstance(value, kind)


def validate(path: str, request: Json) -> str:
    """Gives the request's protocol."""
    if "streamGenerateContent" in path:
        assert request.keys() <= {
            "contents",
            "systemInstruction",
            "tools",
            "generationConfig",
        }
        for content in [*request["contents"], request["systemInstruction"]]:
            genai.types.Content.model_validate_json(json.dumps(content))
        for tool in request.get("tools", []):
            genai.types.Tool.model_validate(tool)
        genai.types.GenerationConfig.model_validate(request["generationConfig"])
        return "gemini"
    protocol, kind = {
        "messages": ("anthropic", message_create_params.MessageCreateParamsStreaming),
        "responses": (
            "responses",
            response_create_params.ResponseCreateParamsStreaming,
        ),
        "completions": (
            "chat",
            completion_create_params.CompletionCreateParamsStreaming,
        ),
    }[path.rsplit("/", 1)[1]]
    # The one field outside OpenAI's types: servers that send it require it back.
    for message in request["messages"] if protocol == "chat" else []:
        message.pop("reasoning_content", None)
    assert fits(request, kind), f"not a valid {protocol} request: {json.dumps(request)}"
    assert not fits({**request, "unknown": 1}, kind)
    return protocol


def our_requests(lab: Lab, simulator: str) -> list[tuple[str, Json]]:
    """What the binary sends to catalog models, as a simulated one answers in their place."""
    sent: list[tuple[str, Json]] = []

    def relay(path: str, request: Json) -> bytes:
        sent.append((path, request))
        body = json.dumps({**request, "model": "aster-max"}).encode()
        onward = urllib.request.Request(
            simulator + path.removeprefix("/v1"),
            body,
            {"content-type": "application/json"},
        )
        with urllib.request.urlopen(onward) as response:
            return bytes(response.read())

    url = serve(relay)
    providers = ["anthropic", "openai", "gemini", "azure"]
    lab.write(
        "factory.toml",
        "".join(f"providers.{name}.base_url = '{url}'\n" for name in providers),
    )
    models = [
        "anthropic/claude-opus-5",
        "anthropic/claude-haiku-4-5",
        "openai/gpt-6-sol",
        "azure/gpt-6-sol",
        "gemini/gemini-3.5-flash",
    ]
    efforts = ["--effort", "default", "--effort", "high"]
    lab.json("run", "-p", "tasks", *[f"--model={model}" for model in models], *efforts)
    lab.json("models", "check", *models, allowed=(1,))
    return sent


def main() -> None:
    lab = Lab()
    lab.task("a", "allow_internet = false")
    with lab.simulator() as url:
        for prompt, expected in EXPECTED.items():
            parsed = [
                parse(url, prompt)
                for parse in (by_anthropic, by_responses, by_chat, by_gemini)
            ]
            assert parsed == [(*expected, parsed[0][2])] * 4 and parsed[0][2] > 0, (
                parsed
            )
        counts = Counter(validate(*request) for request in our_requests(lab, url))
    assert len(counts) == 4, counts
    print(
        f"The SDKs parse all four streams, and these requests fit their types: {dict(counts)}"
    )


if __name__ == "__main__":
    main()
