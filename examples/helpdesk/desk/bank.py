"""Stands in for a payment provider's API, and moves no real money."""

from agentseek import send_event

# By their keys, as the provider would keep them.
transfers = {}


def send_money(order_id, amount, idempotency_key):
    transfers.setdefault(idempotency_key, (order_id, amount))


def confirm(ticket):
    """Call this from the provider's webhook. With the key, a repeated call sends nothing more."""
    send_event(
        ticket.thread_id, "paid", {"ticket": ticket.pk}, idempotency_key=f"paid {ticket.thread_id}"
    )
