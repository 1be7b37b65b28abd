"""Messages in the shapes of LangChain, OpenAI, Anthropic and Gemini, brought into one.

A state without `add_messages` keeps each message as it was given, and even LangChain's own
messages keep their provider's blocks. The one shape is LangChain's.
"""

from typing import Any

from agentseek.console.shared.redaction import parsed_json
from threads.messages import blocks_of, is_message, role_of

_CALLS = ("tool_call", "tool_use", "function_call")
_RESULTS = ("tool_result", "function_call_output")
_TEXTS = ("input_text", "output_text")


def standard_messages(item: Any) -> list[dict[str, Any]]:
    """One item of a conversation. It may be several: some providers put tools' results inside."""
    message = _as_message(item)
    parts = message.get("parts")
    given = [_from_gemini(x) for x in parts] if isinstance(parts, list) else blocks_of(message)
    extras = _object(message.get("additional_kwargs"))
    if thought := message.get("reasoning_content") or extras.get("reasoning_content"):
        given = [{"type": "reasoning", "reasoning": thought}, *given]
    listed = [*_list(message.get("tool_calls")), *_list(message.get("invalid_tool_calls"))]
    blocks, results, in_content = [], [], []
    for block in given:
        kind = _object(block).get("type")
        if kind in _CALLS:
            in_content.append(block)
        elif kind in _RESULTS:
            results.append(_result(block))
        else:
            blocks.append(block | {"type": "text"} if kind in _TEXTS else block)
    # LangChain lists the calls that it found in the content.
    calls = [_call(x) for x in listed or in_content if isinstance(x, dict)]
    rest = message | {"role": role_of(message), "content": blocks, "tool_calls": calls}
    return [*results, rest] if blocks or calls or not results else results


def _as_message(item: Any) -> dict[str, Any]:
    if isinstance(item, str):
        return {"role": "user", "content": item}
    if isinstance(item, list) and len(item) == 2 and isinstance(item[0], str):
        return {"role": item[0], "content": item[1]}
    if _object(item).get("type") in (*_CALLS, *_RESULTS, "reasoning"):
        # In OpenAI's Responses API these stand beside the messages.
        return {"role": "assistant", "content": [item]}
    return item if is_message(item) else {"content": [item]}


def _from_gemini(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    if call := _object(part.get("functionCall") or part.get("function_call")):
        return {"type": "tool_call", "id": call.get("name")} | _given(call)
    if result := _object(part.get("functionResponse") or part.get("function_response")):
        call_id = result.get("id") or result.get("name")
        return {"type": "tool_result", "call_id": call_id, "content": [result.get("response")]}
    if file := _object(part.get("inlineData") or part.get("inline_data")):
        return {"type": "media", "mime_type": file.get("mimeType")} | _given(file)
    if isinstance(text := part.get("text"), str):
        return {"type": "reasoning" if part.get("thought") else "text", "text": text}
    return part


def _call(call: dict[str, Any]) -> dict[str, Any]:
    inner = _object(call.get("function")) or call
    args = next((inner[key] for key in ("args", "arguments", "input") if key in inner), None)
    return {
        "id": str(call.get("call_id") or call.get("id") or ""),
        "name": str(inner.get("name") or "tool"),
        "args": parsed_json(args) if isinstance(args, str) else args,
    }


def _result(block: dict[str, Any]) -> dict[str, Any]:
    return {
        "role": "tool",
        "tool_call_id": block.get("tool_use_id") or block.get("call_id"),
        "content": block.get("content", block.get("output")),
        "status": "error" if block.get("is_error") else "success",
        "tool_calls": [],
    }


def _given(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _object(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
