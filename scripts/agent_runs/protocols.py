"""One turn of the model, as the events of each provider's streaming API."""

import json
from collections.abc import Callable, Iterator
from uuid import uuid4

from .model import Call, Json, Turn


def anthropic(turn: Turn) -> Iterator[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{uuid4().hex}", "type": "message", "role": "assistant", "model": "mock", "usage": usage}
    block: Json
    if isinstance(turn, Call):
        block, reason = {"type": "tool_use", "id": turn.id, "name": turn.tool, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn.arguments)}
    else:
        block, reason = {"type": "text", "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": turn}
    yield {"type": "message_start", "message": {**message, "content": []}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def responses(turn: Turn | None) -> Iterator[Json]:
    """With no turn, the empty response to a request that only warms the connection."""
    response = {"id": f"resp_{uuid4().hex}"}
    yield {"type": "response.created", "response": response}
    if turn is not None:
        yield {"type": "response.output_item.done", "output_index": 0, "item": response_item(turn)}
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


def response_item(turn: Turn) -> Json:
    if isinstance(turn, str):
        return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn}]}
    call = {"call_id": turn.id, "name": turn.tool}
    if isinstance(turn.arguments, str):
        return {"type": "custom_tool_call", **call, "input": turn.arguments}
    return {"type": "function_call", **call, "arguments": json.dumps(turn.arguments)}


def chat(turn: Turn) -> Iterator[Json]:
    chunk = {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion.chunk", "created": 0, "model": "mock"}
    delta: Json
    if isinstance(turn, Call):
        function = {"name": turn.tool, "arguments": json.dumps(turn.arguments)}
        delta = {"tool_calls": [{"index": 0, "id": turn.id, "type": "function", "function": function}]}
        reason = "tool_calls"
    else:
        delta, reason = {"content": turn}, "stop"
    yield {**chunk, "choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]}
    yield {**chunk, "choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}


def whole_chat(text: str) -> Json:
    """For a request that does not ask for a stream."""
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return {"id": f"chatcmpl-{uuid4().hex}", "object": "chat.completion", "model": "mock", "choices": [choice]}


def gemini(turn: Turn) -> Iterator[Json]:
    part = {"functionCall": {"name": turn.tool, "args": turn.arguments}} if isinstance(turn, Call) else {"text": turn}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


# By how the request's path ends.
PROTOCOLS: dict[str, Callable[[Turn], Iterator[Json]]] = {
    "/v1/messages": anthropic,
    "/responses": responses,
    "/chat/completions": chat,
    ":streamGenerateContent": gemini,
}


def event_stream(events: Iterator[Json]) -> bytes:
    def encode(event: Json) -> str:
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n"

    return "".join(map(encode, events)).encode()
