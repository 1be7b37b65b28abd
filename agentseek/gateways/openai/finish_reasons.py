"""Why a model stopped, from its provider's words into OpenAI's."""

from threads.messages import Message

# Where LangChain's models say it, and where they nest it: for the Responses API, and for a prompt
# that Google has blocked.
_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "normalized_finish_reason")
_NESTED_KEYS = {"incomplete_details": "reason", "prompt_feedback": "block_reason"}
_REASONS = {
    "length": (
        *("length", "max_tokens", "max_output_tokens"),
        *("model_length", "model_context_window_exceeded", "context_exceeded"),
    ),
    "content_filter": (
        *("content_filter", "refusal", "guardrail_intervened", "safety", "recitation", "spii"),
        *("blocklist", "prohibited_content", "image_safety", "image_prohibited_content"),
    ),
}


def finish_reason(message: Message) -> str:
    about = message.get("response_metadata")
    if not isinstance(about, dict):
        return "stop"
    given = [about.get(key) for key in _KEYS]
    for name, key in _NESTED_KEYS.items():
        given += [about[name].get(key)] if isinstance(about.get(name), dict) else []
    words = [word.lower() for word in given if isinstance(word, str)]
    # LangChain joins the chunks' values, so a reason that is sent twice reads "lengthlength".
    found = (name for name, forms in _REASONS.items() if any(x.startswith(forms) for x in words))
    return next(found, "stop")
