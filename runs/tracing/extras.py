"""What a call is charged for that its usage leaves out, such as searches and images."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from runs.tracing.estimates import text_tokens
from runs.tracing.replies import Reply, Report, blocks_of, count, part

# LangChain's names of the tools that a provider runs and charges for, and those of their prices.
_TOOLS = {
    "web_search": "web_search",
    "google_search": "web_search",
    "file_search": "file_search",
    "code_interpreter": "code_execution",
}


def with_extras(
    report: Report, reply: Reply, prompt: Sequence[BaseMessage], parameters: Mapping[str, Any]
) -> Report:
    blocks = [y for x in reply.messages if isinstance(x.content, list) for y in blocks_of(x)]
    extras = _tool_uses(blocks, reply.metadata)
    images = sum(block.get("type") == "image" for block in blocks)
    if "gemini" in report.model:
        extras |= _of_gemini(report, reply, images)
    elif "output_image" not in report.extras:
        # Another model drew the images, and its tokens are not in the usage.
        extras["image_generation"] = images
    lifetimes = set()
    details = part(reply.usage, "input_token_details")
    if report.cache_write_tokens and details.get("ephemeral_1h_input_tokens") is None:
        # A stream of Anthropic's loses how long its writes are kept, so the request must say.
        lifetimes = set(_cache_lifetimes([parameters, *(message.content for message in prompt)]))
    if lifetimes == {"1h"}:
        extras["cache_write_1h"] = report.cache_write_tokens
    extras |= report.extras
    kinds = {
        "input_audio": any(map(_has_audio, prompt)),
        "output_audio": any(x.additional_kwargs.get("audio") for x in reply.messages),
        "cache_write_1h": "1h" in lifetimes,
    }
    return replace(
        report,
        extras={kind: amount for kind, amount in extras.items() if amount > 0},
        uncounted=tuple(kind for kind, has in kinds.items() if has and kind not in extras),
    )


def _tool_uses(blocks: list[dict[str, Any]], metadata: Mapping[str, Any]) -> dict[str, int]:
    failed = {x.get("tool_call_id") for x in blocks if x.get("status") == "error"} - {None}
    uses = Counter(
        _TOOLS[block["name"]]
        for block in blocks
        if block.get("type") in ("server_tool_call", "server_tool_call_chunk")
        and block.get("name") in _TOOLS
        and block.get("id") not in failed
        # OpenAI's tool also opens and reads the pages that it has found, which is no search.
        and part(block, "args").get("type") not in ("open_page", "find", "find_in_page")
    )
    # Anthropic's own count, which a stream loses.
    if counted := part(part(metadata, "usage"), "server_tool_use"):
        uses["web_search"] = count(counted, "web_search_requests")
    return dict(uses)


def _of_gemini(report: Report, reply: Reply, images: int) -> dict[str, int]:
    # Google charges only for the tokens of the code that it runs.
    extras = {"code_execution": 0}
    if queries := part(reply.metadata, "grounding_metadata").get("web_search_queries"):
        # Before Gemini 3, a prompt is charged once however many queries it leads to.
        is_by_prompt = "gemini-1" in report.model or "gemini-2" in report.model
        extras["web_search"] = 1 if is_by_prompt else len(set(queries))
    if images:
        # LangChain drops Google's count of the images' tokens. They are the rest of the output.
        others = report.reasoning_tokens + sum(map(text_tokens, reply.messages))
        extras["output_image"] = report.output_tokens - others
    return extras


def _has_audio(message: BaseMessage) -> bool:
    return isinstance(message.content, list) and any(
        block.get("type") in ("audio", "input_audio")
        or str(block.get("mime_type")).startswith("audio/")
        for block in message.content
        if isinstance(block, dict)
    )


def _cache_lifetimes(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        if control := part(value, "cache_control"):
            yield str(control.get("ttl", "5m"))
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _cache_lifetimes(item)
