import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier
from uuid import uuid4

import httpx
import pytest
from langgraph_sdk.schema import StreamPart

from tests.support.services import eventually

EMPTY = {"log": []}
ALL_STEPS = ["one", "two", "three"]


class Gate:
    """Holds a run in node `two` until it is opened."""

    def __init__(self, folder):
        self.folder, self.context = folder, {"gate": str(folder)}

    def hold(self, client, thread, assistant="steps", **options):
        """Start a run, and return its id once it is waiting here."""
        options = options if "command" in options else {"input": EMPTY, **options}
        run = client.runs.create(thread, assistant, context=self.context, **options)
        self.wait_until("entered")
        return run["run_id"]

    def wait_until(self, event):
        eventually((self.folder / event).exists)

    def open(self):
        (self.folder / "open").touch()


def unique():
    return str(uuid4())


@contextmanager
def refused(status, saying=""):
    with pytest.raises(httpx.HTTPStatusError) as caught:
        yield
    response = caught.value.response
    assert response.status_code == status, response.text
    assert saying in response.json()["detail"]


def race(count, attempt):
    """Call `attempt(number)` that often at once. A refusal is returned as its status."""
    start = Barrier(count)

    def enter(number):
        start.wait()
        try:
            return attempt(number)
        except httpx.HTTPStatusError as error:
            return error.response.status_code

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(enter, range(count)))


def finish(client, thread, assistant="steps", **options):
    """Run to the end in the background, and return the run's id."""
    options = options if "command" in options else {"input": EMPTY, **options}
    run = client.runs.create(thread, assistant, **options)["run_id"]
    client.runs.join(thread, run)
    return run


def status_of(client, thread, run):
    return client.runs.get(thread, run)["status"]


def log_of(client, thread):
    return client.threads.get_state(thread)["values"].get("log")


def data_of(parts, event):
    return [part.data for part in parts if part.event == event]


def until(parts, is_last):
    """The parts up to and including the first that passes."""
    seen = []
    for part in parts:
        seen.append(part)
        if is_last(part):
            return seen
    raise AssertionError(f"the stream ended after {seen}")


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


def events(response):
    """A raw response's events, read by a client that ends a line wherever Unicode does."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        assert name in ("", "event", "data", "id"), line
        if name:
            fields[name] = value
        elif fields and not line:
            yield StreamPart(fields["event"], strict_json(fields["data"]), fields.get("id"))
            fields = {}
