"""Reads the customer's order, and refunds it once staff have approved. It needs no model."""

from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from agentseek import idempotency_key, once
from desk import bank
from desk.models import Order, Ticket

ALREADY_REFUNDED = "This order has been refunded already."


class State(TypedDict, total=False):
    order_id: int
    reason: str
    order: str
    amount: str
    reply: str


async def look_up(state, runtime):
    own = Order.objects.filter(customer_id=runtime.server_info.user.identity)
    order = await own.filter(pk=state["order_id"]).afirst()
    if order is None:
        return {"reply": "You have no such order."}
    if order.is_refunded:
        return {"reply": ALREADY_REFUNDED}
    # `refund` starts again from its first line when staff answer, perhaps days later. What they
    # approve is kept in the state, since the order may have changed by then.
    return {"order": str(order), "amount": str(order.price), "reply": ""}


@once
def mark_refunded(order_id, amount):
    """After a crash this says True again, so that the node goes on to the bank."""
    # A fork is new work, even to `once`.
    unpaid = Order.objects.filter(pk=order_id, is_refunded=False)
    return bool(unpaid.update(is_refunded=True, refunded_amount=amount))


def refund(state, config):
    # The form in which LangChain's middleware asks. The admin shows it with a button for each.
    request = {"name": "refund", "args": {"order": state["order"], "amount": state["amount"]}}
    answer = interrupt(
        {
            "action_requests": [request | {"description": state["reason"]}],
            "review_configs": [{"allowed_decisions": ["approve", "reject"]}],
        }
    )
    [decision] = answer["decisions"]
    if decision["type"] != "approve":
        return {"reply": decision.get("message") or "We cannot refund this order."}
    # A copy of a thread has the same state and the same question, but no ticket.
    ticket = Ticket.objects.filter(thread_id=config["configurable"]["thread_id"]).first()
    if ticket is None:
        return {"reply": "Nothing was refunded, because this thread has no ticket."}
    if not mark_refunded(ticket.order_id, state["amount"]):
        return {"reply": ALREADY_REFUNDED}
    # No transaction of ours covers the bank. It knows a repeat by this key.
    bank.send_money(ticket.order_id, state["amount"], idempotency_key=idempotency_key())
    return {"reply": f"We have refunded {state['amount']}."}


graph = (
    StateGraph(State)
    .add_node(look_up)
    .add_node(refund)
    .add_edge(START, "look_up")
    .add_conditional_edges("look_up", lambda state: END if state["reply"] else "refund")
    .compile()
)
