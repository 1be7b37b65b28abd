"""A node's code includes its constants, and nothing that differs between two processes."""

import sys
from importlib import import_module, invalidate_caches
from itertools import count

import pytest

from runs.deploys.code import code_hash, has_changed, note_as_loaded

HEADER = """
import os, time, uuid
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from functools import partial
from typing import NamedTuple
import shop.texts
from shop import texts
from .texts import BOOT, QUESTION as IMPORTED
"""
TEXTS = 'from uuid import uuid4\nQUESTION = "Refund $10?"\nBOOT = uuid4().hex\n'


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Imports a project as a new process would, and gives its module."""
    numbers = count()

    def forget():
        for name in ("shop", "shop.texts", "shop.graph"):
            sys.modules.pop(name, None)

    def load(source, texts=TEXTS):
        (package := tmp_path / str(next(numbers)) / "shop").mkdir(parents=True)
        for name, text in {"__init__": "", "texts": texts, "graph": HEADER + source}.items():
            (package / f"{name}.py").write_text(text)
        forget()
        monkeypatch.syspath_prepend(package.parent)
        invalidate_caches()
        module = import_module("shop.graph")
        note_as_loaded([module.node])
        return module

    yield load
    forget()


CONSTANTS = [
    "Q = 'Refund $10?'\nnode = lambda: Q",
    "AMOUNT = 10\ndef text(): return f'Refund ${AMOUNT}?'\nnode = lambda: text()",
    "TEXTS = {'q': ['Refund $10?'], 'show': print}\nnode = lambda: TEXTS['q']",
    "os.environ['Q'] = '10'\nQ = os.environ.pop('Q')\nnode = lambda: Q",
    "def node(amount=10): return amount",
    "def asking(q): return lambda: q\nnode = asking('Refund $10?')",
    "node = partial(lambda amount: amount, amount=10)",
    "class Texts(Enum): Q = 'Refund $10?'\nnode = lambda: Texts.Q",
    "@dataclass\nclass Terms: amount: int\nterms = Terms(10)\nnode = lambda: terms.amount",
    "class Terms(NamedTuple): amount: int\nterms = Terms(10)\nnode = lambda: terms.amount",
]


def test_a_constant_counts_wherever_it_is_kept(load):
    for source in CONSTANTS:
        before = code_hash(load(source).node)

        assert not has_changed(before, code_hash(load(source + "\nUNUSED = 1").node)), source
        assert has_changed(before, code_hash(load(source.replace("10", "1000")).node)), source


def test_a_constant_of_another_module_counts(load):
    for name in ("IMPORTED", "texts.QUESTION", "shop.texts.QUESTION"):
        source = f"node = lambda: {name}"
        before = code_hash(load(source).node)

        assert has_changed(before, code_hash(load(source, TEXTS.replace("10", "1,000")).node)), name


VARYING = [
    "STARTED = time.time_ns()\nnode = lambda: STARTED",
    "NOW = datetime.now()\nPROMPT = f'It is {NOW}.'\nnode = lambda: PROMPT",
    "def new_id(): return uuid.uuid4().hex\nWORKER = new_id()\nnode = lambda: WORKER",
    "NAME = texts.BOOT[:8]\nnode = lambda: (BOOT, shop.texts.BOOT, NAME)",
    "def node(since=time.time_ns()): return since",
    "def build():\n at = time.time_ns()\n return lambda: at\nnode = build()",
    "class Clock:\n def __init__(self): self.at = time.time_ns()\nc = Clock()\nnode = lambda: c.at",
]


def test_a_time_or_a_random_value_of_the_import_is_no_constant(load):
    for source in VARYING:
        assert code_hash(load(source).node) == code_hash(load(source).node), source


CHANGING = [
    "calls = 0\ndef node():\n global calls\n calls += 1",
    "SEEN = {}\ndef node(): SEEN[len(SEEN)] = 1",
    "def node(): texts.QUESTION += '?'",
    "class Stats: calls = 0\ndef node(): Stats.calls += 1",
    "def build():\n n = 0\n def node():\n  nonlocal n\n  n += 1\n return node\nnode = build()",
    "class Bank:\n def pay(self): ...\ncache = {}\ndef node(): cache[1] = globals()['Bank']()",
]


def test_what_runs_change_is_no_constant(load):
    for source in CHANGING:
        fresh = code_hash(load(source).node)
        (node := load(source).node)()

        assert code_hash(node) == fresh, source


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the hash is of Python's bytecode")
def test_a_hash_that_format_2_stored_does_not_look_changed(load):
    source = CONSTANTS[1] + "\nclass Desk:\n def ask(self): return shop.texts.ask(), texts.QUESTION"
    module = load(source + "\nnode = partial(node, Desk().ask)", TEXTS + "def ask(): ...")

    assert not has_changed("7a205e273a7dee61", code_hash(module.node))


GRAPH = """
import time
from uuid import uuid4
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from texts import QUESTION

STARTED, CALLS = time.time(), {}

def ask(state):
    CALLS[uuid4().hex] = STARTED
    return {"answer": interrupt(f"{QUESTION} ({uuid4()})")}

def other(state):
    CALLS["other"] = 1

graph, second = (StateGraph(dict).add_node("a", x).add_edge(START, "a") for x in (ask, other))
"""


def test_an_answer_survives_a_restart_and_not_a_new_constant_also_on_a_copy(
    deploy, database, services_for
):
    config = {"graphs": {"refund": "./graph.py:graph", "other": "./graph.py:second"}}
    files = {"graph.py": GRAPH, "texts.py": "QUESTION = 'Refund $10?'"}
    deployment = deploy(config=config, files=files, **services_for(database)).start()
    client = deployment.client()
    restarted, changed = (client.threads.create()["thread_id"] for _ in range(2))
    for thread in (restarted, changed):
        client.runs.wait(thread, "refund", input={})
    copied = client.threads.copy(client.threads.copy(changed)["thread_id"])["thread_id"]

    def restart():
        deployment.server.stop()
        deployment.serve(port=deployment.port)

    def answer(thread):
        return client.runs.wait(thread, "refund", command={"resume": "yes"}, raise_error=False)

    restart()
    client.runs.wait(None, "other", input={})
    assert answer(restarted) == {"answer": "yes"}

    (deployment.folder / "texts.py").write_text("QUESTION = 'Refund $1,000?'")
    restart()
    for thread in (changed, copied):
        assert answer(thread)["__error__"]["error"] == "QuestionChanged"
        [question] = client.threads.get_state(thread)["interrupts"]
        assert question["value"].startswith("Refund $1,000?")
        assert answer(thread) == {"answer": "yes"}
