"""OpenAI's chat route, for a model that reads two pages and then answers at 50 words a second.

python -m benchmarks.stand_in PORT
"""

import asyncio
import json
import sys
from itertools import takewhile
from uuid import uuid4

from aiohttp import web

PAGES, WORDS = 2, 120


async def answer(request: web.Request) -> web.StreamResponse:
    chat = (await request.json())["messages"]
    this_turn = takewhile(lambda message: message["role"] != "user", reversed(chat))
    read = sum(message["role"] == "tool" for message in this_turn)
    asking = {"name": "fetch_page", "arguments": json.dumps({"number": read})}
    call = {"tool_calls": [{"index": 0, "id": uuid4().hex, "type": "function", "function": asking}]}
    pieces = [call] if read < PAGES else [{"content": f"{n} "} for n in range(WORDS)]
    counts = {"prompt_tokens": len(chat), "completion_tokens": len(pieces)}
    chunks = [{"choices": [{"index": 0, "delta": {"role": "assistant", **x}}]} for x in pieces]
    chunks.append({"choices": [], "usage": counts | {"total_tokens": sum(counts.values())}})
    stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await stream.prepare(request)
    for chunk in chunks:
        await asyncio.sleep(0.02)
        await stream.write(f"data: {json.dumps(chunk | {'model': 'gpt-4o-mini'})}\n\n".encode())
    await stream.write(b"data: [DONE]\n\n")
    return stream


if __name__ == "__main__":
    site = web.Application(client_max_size=10**8)
    site.add_routes([web.post("/chat/completions", answer)])
    web.run_app(site, host="127.0.0.1", port=int(sys.argv[1]), print=None)
