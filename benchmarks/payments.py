"""The soak's orders. Clients send their requests twice and hang up, and each order is paid once."""

import random
import time
from collections import Counter
from contextlib import suppress
from typing import Any
from uuid import uuid4

import httpx

from benchmarks.harness import query, rows_by_key
from tests.support.server import Deployment

_PAYMENTS = "SELECT order_id, id FROM payment"
_KEYS = "SELECT order_id, key FROM bank_request"
_RUNS = """SELECT CAST(metadata ->> 'order' AS integer), attempt FROM agentseek_runs_run
    WHERE graph_id = 'paying'"""


class Payments:
    def __init__(
        self, http: httpx.Client, urls: list[str], deployment: Deployment, seed: int
    ) -> None:
        self.http, self.urls, self.deployment = http, urls, deployment
        self.random = random.Random(seed)
        number = "serial" if "DATABASE_URL" in deployment.environment else "integer PRIMARY KEY"
        query(deployment, f"CREATE TABLE payment (id {number}, order_id integer)")
        query(deployment, "CREATE TABLE bank_request (order_id integer, key text)")

    def order(self, number: int) -> Any:
        """What the client was told in the end. Every fourth order pauses after its payment."""
        path = f"/threads/{uuid4()}/runs/wait"
        body = {"assistant_id": "paying", "metadata": {"order": number}, "if_not_exists": "create"}
        result = self.send(path, body | {"input": {"order": number}})
        if "__interrupt__" in result:
            result = self.send(path, body | {"command": {"resume": "yes"}})
        return result

    def send(self, path: str, body: Any) -> Any:
        request = {"json": body, "headers": {"Idempotency-Key": str(uuid4())}}
        for _ in range(600):
            is_impatient = self.random.random() < 0.3
            timeout = self.random.uniform(0.005, 0.3) if is_impatient else 30
            with suppress(httpx.TransportError):
                url = self.random.choice(self.urls) + path
                response = self.http.post(url, timeout=timeout, **request)
                # Otherwise the answer counts as lost on its way.
                if response.status_code != 503 and self.random.random() > 0.2:
                    return response.raise_for_status().json()
            time.sleep(0.1)
        raise TimeoutError(path)

    def audit(self, results: list[Any]) -> Counter[str]:
        payments, keys, attempts = (
            rows_by_key(self.deployment, x) for x in (_PAYMENTS, _KEYS, _RUNS)
        )
        owners = Counter(key for some in keys.values() for key in set(some))

        def outcome(order: int, result: Any) -> str:
            paid = payments.get(order, [])
            if len(paid) != 1:
                return f"WRONG: {len(paid)} payments"
            if result.get("payment") != paid[0]:
                return f"WRONG: the client was told {result}"
            if len(set(keys[order])) != 1 or owners[keys[order][0]] != 1:
                return "WRONG: the bank's key changed, or was another order's"
            if len(attempts[order]) != (2 if order % 4 == 0 else 1):
                return "WRONG: a repeated request made a run"
            return "paid once" if max(attempts[order]) == 1 else "paid once, after a retry"

        return Counter(outcome(order, result) for order, result in enumerate(results))
