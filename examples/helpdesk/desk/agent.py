"""Reads the customer's order, and refunds it once staff have approved. It needs no model."""

from typing import TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from desk.models import Order

ALREADY_REFUNDED = "This order has been refunded already."


class State(TypedDict, total=False):
    order_id: int
    reason: str
    reply: str


async def look_up(state, runtime):
    own = Order.objects.filter(customer_id=runtime.server_info.user.identity)
    order = await own.filter(pk=state["order_id"]).afirst()
    if order is None:
        return {"reply": "You have no such order."}
    return {"reply": ALREADY_REFUNDED if order.is_refunded else ""}


def refund(state):
    order = Order.objects.get(pk=state["order_id"])
    # The form in which LangChain's middleware asks. The admin shows it with a button for each.
    request = {"name": "refund", "args": {"order": str(order), "amount": str(order.price)}}
    answer = interrupt(
        {
            "action_requests": [request | {"description": state["reason"]}],
            "review_configs": [{"allowed_decisions": ["approve", "reject"]}],
        }
    )
    [decision] = answer["decisions"]
    if decision["type"] != "approve":
        return {"reply": decision.get("message") or "We cannot refund this order."}
    # Another ticket may have been approved meanwhile, and a crash can make a node run twice.
    if not Order.objects.filter(pk=order.pk, is_refunded=False).update(is_refunded=True):
        return {"reply": ALREADY_REFUNDED}
    return {"reply": f"We have refunded {order.price}."}


graph = (
    StateGraph(State)
    .add_node(look_up)
    .add_node(refund)
    .add_edge(START, "look_up")
    .add_conditional_edges("look_up", lambda state: END if state["reply"] else "refund")
    .compile()
)
