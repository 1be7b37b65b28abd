"""Deterministic embedding models."""

import asyncio
import random
from functools import cache

from langchain_core.embeddings import Embeddings


@cache
def _direction(word, dims):
    generator = random.Random(word)
    return [generator.gauss(0, 1) for _ in range(dims)]


def by_words(texts, dims=16):
    """Each word pulls in a direction of its own, so texts that share words are close."""
    pulls = [[_direction(word, dims) for word in text.split()] for text in texts]
    return [[sum(pull[axis] for pull in words) for axis in range(dims)] for words in pulls]


def narrow(texts):
    return by_words(texts, 8)


def wide(texts):
    return [[1e-30, *vector] for vector in by_words(texts, 3071)]


_loops = set()


async def bound_to_a_loop(texts):
    """Like an async HTTP client, it works on the first event loop that uses it and on no other."""
    _loops.add(asyncio.get_running_loop())
    assert len(_loops) == 1
    return by_words(texts)


class _Opposites(Embeddings):
    def embed_documents(self, texts):
        return by_words(texts)

    def embed_query(self, text):
        return [-number for number in by_words([text])[0]]


opposites = _Opposites()


def offline(texts):
    raise ConnectionError("the key sk-secret was refused")


def not_finite(texts):
    return [[float("nan")] * 16 for _ in texts]


def forgetful(texts):
    return []


NOT_A_MODEL = 7
