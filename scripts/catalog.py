"""Rewrites the bundled model catalog from the model map of the installed LiteLLM package.

Usage: pip install --no-deps litellm && python scripts/catalog.py
To add a model, name it in MODELS. Prices are not kept here: they come from genai-prices.
"""

import json
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

MODELS = {
    "anthropic": """claude-fable-5-1 claude-fable-5 claude-opus-5-5 claude-opus-5 claude-opus-4-8
        claude-opus-4-6 claude-sonnet-5-5 claude-sonnet-5 claude-sonnet-4-6 claude-haiku-5-5
        claude-haiku-4-5""",
    "openai": """gpt-6.1-sol gpt-6.1-terra gpt-6-astra gpt-6-sol gpt-6-luna gpt-5.6-sol gpt-5.6-terra
        gpt-5.6-luna gpt-5.5 gpt-5.4 gpt-5.4-mini gpt-5.3-codex gpt-4.1""",
    "gemini": """gemini-3.8-flash gemini-3.7-flash gemini-3.5-flash gemini-3.5-flash-lite
        gemini-3.1-pro-preview""",
    "xai": "grok-4.7 grok-4.6 grok-4.3",
    "zai": "glm-5.3 glm-5.3-flash glm-5.2",
    "moonshot": "kimi-k3.1-pro kimi-k3 kimi-k2.7-code",
    "deepseek": "deepseek-v4-pro deepseek-flash",
    "minimax": "MiniMax-M3.1-Flash MiniMax-M3",
    "openrouter": "qwen/qwen3.8-flash qwen/qwen3.7-max qwen/qwen3.7-plus",
}
CATALOG = Path(__file__).parent.parent / "harness/models/data/catalog.toml"


def efforts(facts: dict[str, Any]) -> list[str] | None:
    """The levels that a model takes, where the map says anything about them."""
    if "reasoning_effort_levels" in facts:
        return list(facts["reasoning_effort_levels"])
    levels = ["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    flags = {level: facts.get(f"supports_{level}_reasoning_effort") for level in levels}
    if all(flag is None for flag in flags.values()):
        return None
    usual = {"low", "medium", "high"}
    return [
        level
        for level, flag in flags.items()
        if flag or (flag is None and level in usual)
    ]


def entry(provider: str, facts: dict[str, Any]) -> dict[str, Any]:
    reasons = facts.get("supports_reasoning", False)
    openai_reasoner = provider == "openai" and reasons
    no_sampling = openai_reasoner or facts.get("supports_sampling_params") is False
    by_budget = provider in ("anthropic", "minimax") and not facts.get(
        "supports_adaptive_thinking"
    )
    return {
        "context_window": facts["max_input_tokens"],
        "max_output_tokens": facts.get("max_output_tokens"),
        "images": facts.get("supports_vision", False),
        "reasoning": reasons,
        "efforts": efforts(facts),
        "thinking_budget": by_budget or None,
        "takes_temperature": False if no_sampling else None,
        "free_form_tools": openai_reasoner or None,
        "cache_min_tokens": facts.get("prompt_cache_min_tokens"),
    }


def main() -> None:
    litellm = distribution("litellm")
    source = litellm.locate_file("litellm/model_prices_and_context_window_backup.json")
    known = json.loads(source.read_text())
    lines = [
        f"# Written by scripts/catalog.py. The facts are from LiteLLM {litellm.version} (MIT)."
    ]
    for provider, names in MODELS.items():
        for name in names.split():
            # The map describes Qwen under its maker's service, which has no listed price.
            maker = f"dashscope/{name.removeprefix('qwen/')}"
            keys = [f"{provider}/{name}", name, maker]
            facts = next(known[key] for key in keys if key in known)
            lines += ["", f'["{provider}/{name}"]']
            lines += [
                f"{key} = {json.dumps(value)}"
                for key, value in entry(provider, facts).items()
                if value is not None
            ]
    CATALOG.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
