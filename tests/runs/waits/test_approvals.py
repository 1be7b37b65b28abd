"""`approvals.timeout_minutes` gives the requests of LangChain's middleware a deadline."""

from datetime import timedelta

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import tool

from tests.runs.waits.support import Waiting
from tests.support.services import eventually

HOUR = timedelta(hours=1)


class Model(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@tool
def refund():
    """Move money."""
    return "refunded"


def asking(serve, allowed, **options):
    calls = [{"name": "refund", "args": {}, "id": key} for key in "12"]
    model = Model(
        messages=iter([AIMessage("", tool_calls=calls), "Sorry."]), disable_streaming=True
    )
    review = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": allowed}}, **options)
    config = {"agentseek": {"approvals": {"timeout_minutes": 60}}}
    server = serve(
        graphs={"agent": create_agent(model, [refund], middleware=[review])}, config=config
    )
    return Waiting(server.client(), server.http(), "agent").run(input={"messages": ["Refund."]})


@pytest.mark.parametrize("options", [{}, {"interrupt_mode": "per_call"}])
@pytest.mark.parametrize("refusal", ["reject", "respond"])
def test_a_lapsed_request_is_refused_and_the_model_is_told_why(serve, refusal, options):
    thread = asking(serve, ["approve", refusal], **options).let_pass(HOUR)

    eventually(lambda: thread.status, "idle")
    *_, first, second, last = [one["content"] for one in thread.state["values"]["messages"]]
    assert all("Nobody approved this call within 60 minutes" in one for one in (first, second))
    assert last == "Sorry."


@pytest.mark.parametrize(
    ("trick", "mode"), [("malformed answer", "batched"), ("edit", "batched"), ("edit", "per_call")]
)
def test_a_request_keeps_its_deadline(serve, trick, mode):
    thread = asking(serve, ["approve", "reject"], interrupt_mode=mode)
    if trick == "edit":
        before = "model" if mode == "batched" else "HumanInTheLoopMiddleware.after_model"
        thread.client.threads.update_state(thread.id, {}, as_node=before)
    else:
        thread.answer("yes", raise_error=False)

    thread.let_pass(HOUR)

    eventually(lambda: thread.status, "idle")
    assert set(thread.outcomes) == {"deadline"}


def test_a_request_that_cannot_be_refused_says_that_it_has_no_deadline(serve):
    [wait] = asking(serve, ["approve"]).waits

    assert wait["until"] is None
    assert "no deadline" in wait["problem"]
