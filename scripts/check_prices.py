"""On random raw responses, the stored cost equals what the Python genai-prices package computes."""

import math
import random
import sys
import tomllib
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from genai_prices import extract_usage
from lab import Json, Lab, events, serve

RESPONSES = 1000
# Input sizes at which some model's price steps up.
EDGES = [100_000, 128_000, 200_000, 256_000, 272_000, 512_000]
PROVIDERS = tomllib.loads(
    (Path(__file__).parent.parent / "harness/models/data/providers.toml").read_text()
)


def draw_usage(rng: random.Random, protocol: str, provider: str) -> Json:
    total = (
        rng.choice(EDGES) + rng.randint(-2, 1)
        if rng.random() < 0.5
        else rng.randint(10, 900_000)
    )
    read = rng.choice([0, rng.randrange(total)])
    writes = protocol == "anthropic" or provider in ("openai", "moonshot")
    written = rng.choice([0, rng.randrange(total - read)]) if writes else 0
    said, thought = rng.randint(1, 9000), rng.choice([0, rng.randint(1, 30_000)])
    cached = {"cached_tokens": read, "cache_write_tokens": written}
    if protocol == "anthropic":
        for_an_hour = (
            rng.choice([0, rng.randint(0, written)]) if provider == "anthropic" else 0
        )
        return {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {
                "ephemeral_5m_input_tokens": written - for_an_hour,
                "ephemeral_1h_input_tokens": for_an_hour,
            },
            "output_tokens": said + thought,
            "output_tokens_details": {"thinking_tokens": thought},
        }
    if protocol == "gemini":
        for_tools = rng.choice([0, rng.randrange(total - read)])
        return {
            "promptTokenCount": total - for_tools,
            "toolUsePromptTokenCount": for_tools,
            "cachedContentTokenCount": read,
            "candidatesTokenCount": said,
            "thoughtsTokenCount": thought,
        }
    names = ("input", "output") if protocol == "responses" else ("prompt", "completion")
    return {
        f"{names[0]}_tokens": total,
        f"{names[0]}_tokens_details": cached,
        f"{names[1]}_tokens": said if provider == "xai" else said + thought,
        f"{names[1]}_tokens_details": {"reasoning_tokens": thought},
        "total_tokens": total + said + thought,
    }


def stream(protocol: str, usage: Json) -> bytes:
    """An empty reply, which the harness here answers with a nudge."""
    if protocol == "anthropic":
        return events(
            {
                "type": "message_start",
                "message": {"usage": {**usage, "output_tokens": 1}},
            },
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": {"output_tokens": usage["output_tokens"]},
            },
        )
    if protocol == "responses":
        return events({"type": "response.completed", "response": {"usage": usage}})
    if protocol == "gemini":
        return events(
            {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}
        )
    return events(
        {"choices": [{"finish_reason": "stop"}]}, {"choices": [], "usage": usage}
    )


def their_cost(model: Json, usage: Json) -> float:
    protocol, name = model["protocol"], model["model"]
    body = (
        {"modelVersion": name, "usageMetadata": usage}
        if protocol == "gemini"
        else {"model": name, "usage": usage}
    )
    flavor = protocol if protocol in ("chat", "responses") else "default"
    extracted = extract_usage(
        body, provider_id=PROVIDERS[model["provider"]]["prices"], api_flavor=flavor
    )
    return float(
        extracted.calc_price(genai_request_timestamp=datetime.now(UTC)).total_price
    )


def main() -> None:
    lab = Lab()
    lab.task("a", "allow_internet = false")
    catalog = {
        model["model"]: model
        for model in lab.json("models", "list", "--offline")
        if not model["simulated"]
    }
    rngs = {name: random.Random(name) for name in catalog}
    expected: dict[str, list[tuple[Json, float]]] = {name: [] for name in catalog}

    def answer(path: str, request: Json) -> bytes:
        name = request.get("model") or path.split("models/")[1].split(":")[0]
        model = catalog[name]
        usage = draw_usage(rngs[name], model["protocol"], model["provider"])
        expected[name].append((usage, their_cost(model, usage)))
        return stream(model["protocol"], usage)

    url = serve(answer)
    lab.write(
        "factory.toml",
        "".join(f"providers.{name}.base_url = '{url}'\n" for name in PROVIDERS),
    )
    lab.write(
        "nudging/harness.toml", f"guards.stop_nudges = {RESPONSES // len(catalog)}"
    )
    lab.json(
        "run",
        "-p",
        "tasks",
        "-a",
        "nudging",
        *[f"--model={model['provider']}/{name}" for name, model in catalog.items()],
    )
    query = "select t.model, s.cost_usd from steps s join trials t using (trial_id) where role = 'assistant' order by step"
    agreed, wrong = Counter[str](), []
    for row in lab.json("sql", query):
        usage, theirs = expected[row["model"]].pop(0)
        if row["cost_usd"] is not None and math.isclose(
            row["cost_usd"], theirs, rel_tol=1e-9
        ):
            agreed[catalog[row["model"]]["protocol"]] += 1
        else:
            wrong.append(
                f"{row['model']}: ours {row['cost_usd']}, theirs {theirs}, for {usage}"
            )
    print(
        f"{agreed.total()} costs agree over {len(catalog)} models {dict(agreed)}; {len(wrong)} differ"
    )
    if wrong or agreed.total() < RESPONSES:
        sys.exit("\n".join(wrong[:20]) or "too few responses were compared")


if __name__ == "__main__":
    main()
