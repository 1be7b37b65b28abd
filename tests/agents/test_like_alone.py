"""A real agent behaves the same served as alone, whatever interrupts it."""

import os
from random import Random
from types import SimpleNamespace

import pytest
from langchain.agents import middleware

from tests.agents.cases import Case
from tests.agents.choices import cases_of, every_pair
from tests.agents.ways import A2A, Classic, OpenAI, Playground, ThreadProtocol
from tests.agents.zoo import AGENTS, WITH_MIDDLEWARE
from tests.console.support import sign_in_operators
from tests.support.in_process import InProcess

SEED = os.environ.get("AGENTSEEK_TEST_SEED", "1")
# Each needs three or more choices to meet, which a pair does not promise.
RARE = [
    ("LLMToolSelectorMiddleware", "none", None, ThreadProtocol),
    ("ModelCallLimitMiddleware", "sigterm", "model chat 1: called", Classic),
    ("ToolCallLimitMiddleware", "kill", "model chat 1: midway", A2A),
    ("caught sync subagent", "late_sigterm", "model clerk 0: midway", Classic),
    ("caught async subagent", "budget", "model clerk 0: midway", Classic),
    ("retried node", "failure", "model chat 1: called", Classic),
    ("retried subagent", "failure", "model clerk 1: called", OpenAI),
    ("two sync subagents", "kill", "model right 1: midway", Classic),
    ("two async subagents", "stop", "model right 1: midway", Classic),
    ("node", "stop", "tool refund: before its effect", Playground),
    ("called by a node", "stop", "tool refund: after its effect", Classic),
    ("ToolNode", "failure", "tool look_up", Classic),
]


@pytest.fixture(scope="module")
def site(database, services_for, tmp_path_factory):
    ids = {name: name.replace(" ", "_") for name in AGENTS}
    graphs = {ids[name]: agent.graph for name, agent in AGENTS.items()}
    folder = tmp_path_factory.mktemp("agents")
    served = InProcess(folder, graphs=graphs, **services_for(database))
    with served, served.start().http() as http:
        yield SimpleNamespace(served=served, http=http, sessions=sign_in_operators(), graph_ids=ids)


def test_there_is_an_agent_for_each_middleware_of_langchain():
    exported = (getattr(middleware, name) for name in middleware.__all__)
    kinds = [
        x for x in exported if isinstance(x, type) and middleware.AgentMiddleware in x.__mro__[1:]
    ]
    assert {kind.__name__ for kind in kinds} == set(WITH_MIDDLEWARE)


def test_a_sample(site):
    chance = Random(SEED)
    # The shell is a process.
    for agent in chance.sample([name for name in AGENTS if name != "ShellToolMiddleware"], 8):
        chance.choice(cases_of(agent, chance)).check(site)


@pytest.mark.slow
@pytest.mark.parametrize("agent", AGENTS)
def test_every_pair_of_choices(site, database, agent):
    # The two databases take turns.
    cases = [case for case in every_pair(SEED) if case.agent == agent]
    for case in cases[database == "postgres" :: 2]:
        case.check(site)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "disturbance", "step", "way"), RARE)
def test_a_rare_meeting(site, agent, disturbance, step, way):
    for choice in (True, False):
        Case(agent, disturbance, step, way, streams=True, asks=choice, goes_on=choice).check(site)
