"""Stands in for a payment provider's API, and moves no real money."""

# By their keys, as the provider would keep them.
transfers = {}


def send_money(order_id, amount, idempotency_key):
    transfers.setdefault(idempotency_key, (order_id, amount))
