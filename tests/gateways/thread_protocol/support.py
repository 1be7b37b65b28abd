"""One user's view of a thread, over plain HTTP and a plain WebSocket."""

import json
from contextlib import contextmanager
from uuid import uuid4

from websockets.sync.client import connect

PATIENCE = 60
CHANNELS = ["values", "updates", "messages", "tools", "checkpoints", "tasks", "custom", "input"]


def is_ending(event):
    params = event["params"]
    is_root = event["method"] == "lifecycle" and not params["namespace"]
    return is_root and params["data"]["event"] != "running"


def until(events, is_last=is_ending):
    seen = []
    for event in events:
        seen.append(event)
        if is_last(event):
            return seen
    raise AssertionError(f"The stream ended after {seen}")


def data(events, method):
    return [event["params"]["data"] for event in events if event["method"] == method]


def statuses(events):
    return [status["event"] for status in data(events, "lifecycle")]


def nodes(event):
    """Its namespace without the task ids."""
    return [level.partition(":")[0] for level in event["params"]["namespace"]]


class Conversation:
    def __init__(self, deployment, user="ada", thread_id=None):
        self.deployment, self.user, self.id = deployment, user, thread_id or str(uuid4())
        self.http = deployment.http(**{"x-user": user})
        self.path = f"/threads/{self.id}"

    def seen_by(self, user):
        return Conversation(self.deployment, user, self.id)

    def command(self, method, **params):
        body = {"id": 1, "method": method, "params": params}
        return self.http.post(f"{self.path}/commands", json=body).raise_for_status().json()

    def start(self, assistant_id, input=None, **params):
        reply = self.command("run.start", assistant_id=assistant_id, input=input or {}, **params)
        assert reply["type"] == "success", reply
        return reply["result"]["run_id"]

    def join(self, run_id):
        return self.http.get(f"{self.path}/runs/{run_id}/join").raise_for_status().json()

    @contextmanager
    def stream(self, *channels, **options):
        body = {"channels": ["lifecycle", *channels], **options}
        with self.http.stream("POST", f"{self.path}/stream/events", json=body) as response:
            lines = response.raise_for_status().iter_lines()
            yield (json.loads(line[5:]) for line in lines if line.startswith("data:"))

    def watch(self, *channels, **options):
        """The events up to the end of a run."""
        with self.stream(*channels, **options) as events:
            return until(events)

    @contextmanager
    def socket(self):
        """As from a browser, which cannot set headers."""
        url = f"ws{self.deployment.url[4:]}{self.path}/stream/events?user={self.user}"
        with connect(url, open_timeout=PATIENCE, proxy=None) as connection:
            yield Socket(connection)


class Socket:
    def __init__(self, connection):
        self.connection, self.early = connection, []

    def command(self, method, **params):
        self.connection.send(json.dumps({"id": 1, "method": method, "params": params}))
        while (message := self.receive())["type"] == "event":
            self.early.append(message)
        return message

    def receive(self):
        return json.loads(self.connection.recv(PATIENCE))

    def __iter__(self):
        while True:
            yield self.early.pop(0) if self.early else self.receive()
