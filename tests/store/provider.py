"""An embedding provider that keeps a bill. Files in the project's folder steer it."""

import asyncio
import random
from pathlib import Path

from agentseek.store.embedder import PROBE
from tests.store.embedders import by_words


def _model(name):
    async def embed(texts):
        if Path("outage").exists():
            raise ConnectionError("down")
        if any("poison" in text for text in texts):
            raise ValueError("refused")
        while "slow" in texts and Path("hold").exists():
            Path("holding").touch()
            await asyncio.sleep(0.01)
        with Path("bill").open("a") as bill:
            bill.writelines(f"{name} {text}\n" for text in texts if text != PROBE)
        space = Path("space").read_text() if Path("space").exists() else name
        vectors = by_words([" ".join(space + word for word in text.split()) for text in texts])
        return [[number + random.gauss(0, 1e-5) for number in vector] for vector in vectors]

    return embed


first, second = _model("first"), _model("second")


def knows_only_drinks(texts):
    return [{"tea": [1] + [0] * 15, "coffee": [0] * 15 + [1]}[text] for text in texts]
