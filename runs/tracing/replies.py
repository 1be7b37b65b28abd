"""Reading what a model's reply says of its tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

# A count above this is a provider's mistake, and sums of it would overflow a column.
_MOST_TOKENS = 10**10


@dataclass(frozen=True, slots=True)
class Report:
    """What a call has spent."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    # Amounts of what costs more than text, such as `web_search`, by the names that `Price` has.
    extras: Mapping[str, int] = field(default_factory=dict)
    # Kinds of token that the call had, such as `input_audio`, and whose number is not known.
    uncounted: tuple[str, ...] = ()
    # The model that answered, which may be a dated release of the one that was asked.
    model: str = ""
    # A service tier or a speed, such as `flex` or `fast`.
    tier: str | None = None
    is_estimated: bool = False


@dataclass(frozen=True, slots=True)
class Reply:
    # A message for each choice. Each repeats the usage of the whole call.
    messages: list[BaseMessage]
    metadata: Mapping[str, Any]
    usage: Mapping[str, Any]

    @classmethod
    def of(cls, result: LLMResult) -> Self:
        choices = [choice for choices in result.generations for choice in choices]
        messages = [getattr(x, "message", None) or AIMessage(x.text) for x in choices]
        metadata, usage = dict(result.llm_output or {}), None
        if choices:
            metadata |= (choices[0].generation_info or {}) | messages[0].response_metadata
            usage = getattr(messages[0], "usage_metadata", None)
        return cls(messages, metadata, usage or part(metadata, "token_usage"))

    @property
    def is_from_cache(self) -> bool:
        """This is how LangChain marks a reply from its own cache, for which no model was called."""
        return self.usage.get("total_cost") == 0

    @property
    def text(self) -> str:
        return self.messages[0].text if self.messages else ""


def decision_as_result(decision: Any) -> LLMResult:
    """What a decision model has returned, as a chat model would report it."""
    usage, model = getattr(decision, "usage", None), getattr(decision, "model", "")
    text = str(getattr(decision, "answers", decision))
    message = AIMessage(text, usage_metadata=usage, response_metadata={"model_name": model})
    return LLMResult(generations=[[ChatGeneration(message=message)]])


def report_of(reply: Reply, parameters: Mapping[str, Any]) -> Report:
    """The report has no tokens if the reply does not say. `parameters` are the request's."""
    usage, metadata = reply.usage, reply.metadata
    read = part(usage, "input_token_details") or part(usage, "prompt_tokens_details")
    written = part(usage, "output_token_details") or part(usage, "completion_tokens_details")
    tier = _tier(metadata, parameters)
    for_an_hour = count(read, "ephemeral_1h_input_tokens")
    by_lifetime = for_an_hour + count(read, "ephemeral_5m_input_tokens")
    extras = {
        "cache_write_1h": for_an_hour,
        "input_audio": count(read, "audio", "audio_tokens"),
        "output_audio": count(written, "audio", "audio_tokens"),
        "output_image": count(written, "image", "image_tokens"),
    }
    # For some of OpenAI's service tiers, LangChain puts the tier before a detail's name.
    return Report(
        input_tokens=count(usage, "input_tokens", "prompt_tokens"),
        output_tokens=count(usage, "output_tokens", "completion_tokens"),
        cached_tokens=count(read, "cache_read", f"{tier}_cache_read", "cached_tokens"),
        reasoning_tokens=count(written, "reasoning", f"{tier}_reasoning", "reasoning_tokens"),
        cache_write_tokens=by_lifetime or count(read, "cache_creation", f"{tier}_cache_creation"),
        extras={name: amount for name, amount in extras.items() if amount},
        model=str(metadata.get("model_name") or metadata.get("model") or ""),
        tier=tier,
    )


def _tier(metadata: Mapping[str, Any], parameters: Mapping[str, Any]) -> str | None:
    """The reply knows best, but Gemini's does not say, and nor does a stream of Anthropic's."""
    asked = parameters, part(parameters, "model_kwargs"), part(parameters, "extra_body")
    named = [part(metadata, "usage").get("speed"), metadata.get("service_tier")]
    named += [options.get(key) for options in asked for key in ("speed", "service_tier")]
    # Google's tiers may be members of an enum.
    return next((getattr(x, "value", x).lower() for x in named if x and isinstance(x, str)), None)


def blocks_of(message: BaseMessage) -> list[Any]:
    """In LangChain's standard form, unless a gateway's blocks are too odd to be translated."""
    try:
        return list(message.content_blocks)
    except Exception:
        return [block for block in message.content if isinstance(block, dict)]


def part(whole: Mapping[str, Any], name: str) -> Mapping[str, Any]:
    value = whole.get(name)
    return value if isinstance(value, Mapping) else {}


def count(counts: Mapping[str, Any], *names: str) -> int:
    """The count under the first name that has a believable value, or else 0."""
    for name in names:
        value = counts.get(name)
        if isinstance(value, int | float) and 0 < value <= _MOST_TOKENS:
            return int(value)
    return 0
