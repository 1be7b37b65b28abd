"""Refunds an order if staff approve, waits for the bank, and follows up. It needs no model."""

from datetime import timedelta
from typing import TypedDict

from langgraph.graph import END, START, StateGraph

from agentseek import ask, idempotency_key, once, sleep, wait_for_event
from desk import bank
from desk.models import Order, Ticket

ALREADY_REFUNDED = "This order has been refunded already."
LAPSED = {"decisions": [{"type": "reject", "message": "Nobody answered. Please ask again."}]}


class State(TypedDict, total=False):
    order_id: int
    reason: str
    order: str
    amount: str
    # What the ticket shows.
    status: str
    reply: str


def closed(reply):
    return {"status": "closed", "reply": reply}


async def look_up(state, runtime):
    own = Order.objects.filter(customer_id=runtime.server_info.user.identity)
    order = await own.filter(pk=state["order_id"]).afirst()
    if order is None:
        return closed("You have no such order.")
    if order.is_refunded:
        return closed(ALREADY_REFUNDED)
    # `refund` starts again from its first line when staff answer, perhaps hours later. What they
    # approve is kept in the state, since the order may have changed by then.
    return {"order": str(order), "amount": str(order.price), "status": "waiting for staff"}


@once
def mark_refunded(order_id, amount):
    """After a crash this says True again, so that the node goes on to the bank."""
    # A fork is new work, even to `once`.
    unpaid = Order.objects.filter(pk=order_id, is_refunded=False)
    return bool(unpaid.update(is_refunded=True, refunded_amount=amount))


def refund(state, config):
    # The form in which LangChain's middleware asks. The admin shows it with a button for each.
    request = {"name": "refund", "args": {"order": state["order"], "amount": state["amount"]}}
    question = {
        "action_requests": [request | {"description": state["reason"]}],
        "review_configs": [{"allowed_decisions": ["approve", "reject"]}],
    }
    [decision] = ask(question, timeout=timedelta(days=1), default=LAPSED)["decisions"]
    if decision["type"] != "approve":
        return closed(decision.get("message") or "We cannot refund this order.")
    # A copy of a thread has the same state and the same question, but no ticket.
    ticket = Ticket.objects.filter(thread_id=config["configurable"]["thread_id"]).first()
    if ticket is None:
        return closed("Nothing was refunded, because this thread has no ticket.")
    if not mark_refunded(ticket.order_id, state["amount"]):
        return closed(ALREADY_REFUNDED)
    # No transaction of ours covers the bank. It knows a repeat by this key.
    bank.send_money(ticket.order_id, state["amount"], idempotency_key=idempotency_key())
    return {"status": "waiting for the bank"}


def await_payment(state):
    if wait_for_event("paid", timeout=timedelta(days=3)) is None:
        return closed("The bank has not confirmed your refund. Please call us.")
    return {"status": "paid", "reply": f"We have refunded {state['amount']}."}


def follow_up(state):
    sleep(timedelta(days=3))
    return closed(f"We refunded {state['amount']} three days ago. If it has not come, call us.")


def unless_closed(node):
    return lambda state: END if state["status"] == "closed" else node


graph = (
    StateGraph(State)
    .add_node(look_up)
    .add_node(refund)
    .add_node(await_payment)
    .add_node(follow_up)
    .add_edge(START, "look_up")
    .add_conditional_edges("look_up", unless_closed("refund"))
    .add_conditional_edges("refund", unless_closed("await_payment"))
    .add_conditional_edges("await_payment", unless_closed("follow_up"))
    .compile()
)
