"""What a model or a tool was sent and gave back, in the schemas of the GenAI conventions."""

from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import LLMResult
from langgraph.types import Command

from agentseek.core.compat.opentelemetry import takes_structured_attributes
from agentseek.core.encoding import dumps, jsonable
from runs.tracing import replies
from runs.tracing.otel.attributes import Attributes
from runs.tracing.otel.excerpts import Excerpt
from threads import messages

Json = dict[str, Any]

# The modality of each of LangChain's kinds of attachment.
_MODALITIES = {
    **{kind: kind for kind in ("image", "audio", "video")},
    **dict.fromkeys(("file", "text-plain", "media"), "document"),
}
# As in the admin, what these say is not cleared by name, which would garble the code in it.
_SPEAKERS = ("user", "assistant")
# Where the providers put the schema of a tool's arguments.
_PARAMETERS = ("parameters", "input_schema", "parameters_json_schema")
_LONGEST_PARSED = 1_000_000


def of_request(prompt: Sequence[BaseMessage | str] | str, asked: Mapping[str, Any]) -> Attributes:
    given = [prompt] if isinstance(prompt, str) else prompt
    chat = [HumanMessage(x) if isinstance(x, str) else x for x in given]
    instructions = list(takewhile(lambda message: isinstance(message, SystemMessage), chat))
    attributes = _attribute("gen_ai.input.messages", _newest, chat[len(instructions) :])
    # OpenAI's and Anthropic's APIs also take instructions as a parameter.
    texts = [asked.get(name) for name in ("instructions", "system")]
    instructions += [SystemMessage(text) for text in texts if isinstance(text, str)]
    if instructions:
        attributes |= _attribute("gen_ai.system_instructions", _instructions, instructions)
    if tools := messages.items_of(asked.get("tools")):
        attributes |= _attribute("gen_ai.tool.definitions", _tools, tools)
    return attributes


def of_response(result: LLMResult) -> Attributes:
    return _attribute("gen_ai.output.messages", _newest, replies.Reply.of(result).messages)


def of_arguments(arguments: Any) -> Attributes:
    """LangChain has already taken out the arguments that were injected, such as the state."""
    given = _parsed(arguments)
    # The conventions want an object. A tool may also be given a bare text.
    given = given if isinstance(given, dict) else {"input": given}
    return _attribute("gen_ai.tool.call.arguments", Excerpt.data, given)


def of_result(output: Any) -> Attributes:
    """Only what the model gets to read: no artifact, and none of a command's other updates."""
    outputs = output if isinstance(output, list) else [output]
    if not any(isinstance(x, ToolMessage | Command) for x in outputs):
        return _attribute("gen_ai.tool.call.result", Excerpt.data, _parsed(jsonable(output)))
    answers = [message for x in outputs for message in _tool_messages(x)]
    return _attribute("gen_ai.tool.call.result", _answer, answers[-1]) if answers else {}


def _attribute(name: str, convert: Callable[[Excerpt, Any], Any], value: Any) -> Attributes:
    excerpt = Excerpt()
    content = convert(excerpt, value)
    attributes = {name: content if takes_structured_attributes() else dumps(content).decode()}
    return attributes | ({"agentseek.content.cut": True} if excerpt.cuts else {})


def _newest(excerpt: Excerpt, chat: Sequence[BaseMessage]) -> list[Json]:
    """The oldest messages make way: the spans of earlier calls have them."""
    kept: list[Json] = []
    for message in (x for one in reversed(chat) for x in reversed(_standard(one))):
        if not excerpt.has_room():
            break
        named = {"name": excerpt.name(message["name"])} if message.get("name") else {}
        role = excerpt.name(message["role"])
        kept.append({"role": role, "parts": _parts(excerpt, message), **named})
    return kept[::-1]


def _standard(message: BaseMessage) -> list[Json]:
    fields = dict(message)
    if isinstance(message.content, list):
        # LangChain knows each provider's attachments. It wraps the blocks that it does not know.
        blocks = [
            block.get("value") if block.get("type") == "non_standard" else block
            for block in replies.blocks_of(message)
        ]
        fields |= {"content": blocks, "additional_kwargs": {}}
    return messages.standard_messages(fields)


def _instructions(excerpt: Excerpt, chat: Sequence[BaseMessage]) -> list[Json]:
    parts = [x for one in chat for message in _standard(one) for x in _blocks(excerpt, message)]
    return [part for part in parts if part["type"] == "text"]


def _parts(excerpt: Excerpt, message: Json) -> list[Json]:
    if message["role"] == "tool":
        answer = {"type": "tool_call_response", "response": _response(excerpt, message)}
        return [answer | _id(excerpt, message.get("tool_call_id"))]
    return _blocks(excerpt, message) + [
        {"type": "tool_call", "name": excerpt.name(call["name"])}
        | _id(excerpt, call["id"])
        | {"arguments": excerpt.data(call["args"])}
        for call in message["tool_calls"]
        if excerpt.has_room()
    ]


def _response(excerpt: Excerpt, message: Json) -> Any:
    if all(messages.block_text(block) is not None for block in messages.blocks_of(message)):
        return excerpt.data(_parsed(messages.text_of(message)))
    return _blocks(excerpt, message)


def _answer(excerpt: Excerpt, message: BaseMessage) -> Any:
    return _response(excerpt, _standard(message)[-1])


def _blocks(excerpt: Excerpt, message: Json) -> list[Json]:
    by_name = message["role"] not in _SPEAKERS
    blocks = (x for x in messages.blocks_of(message) if x and messages.block_text(x) != "")
    return [_part(excerpt, block, by_name) for block in blocks if excerpt.has_room()]


def _part(excerpt: Excerpt, block: Any, by_name: bool) -> Json:
    if (text := messages.block_text(block)) is not None:
        return {"type": "text", "content": excerpt.text(text, by_name)}
    kind = str(block.get("type") or "unknown") if isinstance(block, dict) else "unknown"
    if kind in ("reasoning", "thinking"):
        thought = block.get(kind) or block.get("text") or ""
        return {"type": "reasoning", "content": excerpt.text(str(thought), by_name)}
    if kind in _MODALITIES:
        return _attachment(excerpt, block, _MODALITIES[kind])
    if kind == "server_tool_call":
        name = excerpt.name(block.get("name"))
        call = {"type": name, "arguments": excerpt.data(block.get("args"))}
        return {"type": kind, "name": name, kind: call} | _id(excerpt, block.get("id"))
    if kind == "server_tool_result":
        result = {"type": "result", "output": excerpt.data(block.get("output"))}
        response = {"type": "server_tool_call_response", "server_tool_call_response": result}
        return response | _id(excerpt, block.get("tool_call_id"))
    # An unknown block's fields may be a file's bytes. The prefix avoids the conventions' own types.
    return {"type": f"langchain.{excerpt.name(kind)}"}


def _attachment(excerpt: Excerpt, block: Json, modality: str) -> Json:
    """An attachment's bytes are never sent: one image would fill a collector's request."""
    about = {"modality": excerpt.name(modality)}
    if mime_type := block.get("mime_type"):
        family = str(mime_type).partition("/")[0]
        about = {"modality": family} if family in ("image", "audio", "video") else about
        about["mime_type"] = excerpt.name(mime_type)
    address = block.get("url") or block.get("file_uri")
    if isinstance(address, str) and not address.startswith("data:"):
        return {"type": "uri", **about, "uri": excerpt.text(address)}
    if file_id := block.get("file_id"):
        return {"type": "file", **about, "file_id": excerpt.name(file_id)}
    return {"type": "blob", **about}


def _tools(excerpt: Excerpt, tools: list[Any]) -> list[Json]:
    """The names come first, so that one large schema does not hide the other tools."""
    given = [x for tool in tools for x in _declarations(tool) if excerpt.has_room()]
    listed = [_tool_name(excerpt, tool) for tool in given]
    for definition, tool in zip(listed, given, strict=True):
        # The settings of a provider's own tool, such as an MCP server's, may hold its key.
        if definition["type"] != "function" or not excerpt.has_room():
            continue
        if isinstance(description := tool.get("description"), str):
            definition["description"] = excerpt.text(description, by_name=False)
        if schema := next(filter(None, (replies.part(tool, x) for x in _PARAMETERS)), None):
            cuts, parameters = excerpt.cuts, excerpt.copy(schema)
            # A part of a schema is no schema.
            definition |= {"parameters": parameters} if excerpt.cuts == cuts else {}
    return listed


def _declarations(tool: Any) -> Sequence[Mapping[str, Any]]:
    if not isinstance(tool, dict):
        return [{"name": getattr(tool, "name", None) or getattr(tool, "__name__", "tool")}]
    if of_bedrock := replies.part(tool, "toolSpec"):
        return [{**of_bedrock, "parameters": replies.part(of_bedrock, "inputSchema").get("json")}]
    # Gemini groups its functions.
    grouped = [x for x in messages.items_of(tool.get("function_declarations")) if type(x) is dict]
    return grouped or [replies.part(tool, "function") or tool]


def _tool_name(excerpt: Excerpt, tool: Mapping[str, Any]) -> Json:
    # One of Gemini's own tools is named by its only key.
    only_key = next((key for key, value in tool.items() if value is not None), "tool")
    kind = tool.get("type") or ("function" if tool.get("name") else only_key)
    return {"type": excerpt.name(kind), "name": excerpt.name(tool.get("name") or kind)}


def _tool_messages(output: Any) -> list[ToolMessage]:
    if isinstance(output, Command) and isinstance(output.update, dict):
        output = output.update.get("messages")
    items = output if isinstance(output, list) else [output]
    # A handoff may pass on the whole chat, with the answers of earlier calls.
    latest = takewhile(lambda item: not isinstance(item, AIMessage), reversed(items))
    return [item for item in latest if isinstance(item, ToolMessage)][::-1]


def _parsed(value: Any) -> Any:
    is_short_text = isinstance(value, str) and len(value) <= _LONGEST_PARSED
    return messages.parsed_json(value) if is_short_text else value


def _id(excerpt: Excerpt, value: Any) -> Json:
    return {"id": excerpt.name(value)} if value else {}
