"""A run to which something is about to happen, with a client that follows it."""

import json

import psutil

from tests.support.following import Follower
from tests.support.services import eventually

LEASE = 4
STEPS, GATE = 6, 3


class Victim:
    def __init__(self, deployment, graph="count", urls=None, **fields):
        self.deployment, self.client = deployment, deployment.client()
        self.thread = self.client.threads.create()["thread_id"]
        options = {"input": {"steps": STEPS, "gate": GATE}, "stream_resumable": True} | fields
        modes = ["updates", "custom"]
        self.run = self.client.runs.create(self.thread, graph, stream_mode=modes, **options)[
            "run_id"
        ]
        self.follower = Follower(
            urls or [deployment.url], f"/threads/{self.thread}/runs/{self.run}"
        )

    def journal(self):
        """(step, process id) for each execution of a node."""
        file = self.deployment.folder / f"{self.thread}.journal"
        lines = file.read_text().splitlines() if file.exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def executed(self):
        return [step for step, _ in self.journal()]

    def at_gate(self):
        eventually(lambda: {"started": GATE} in self.follower.data("custom"), patience=60)
        return self

    def holder(self):
        """The process that executed the latest node, or its supervisor."""
        pid = self.journal()[-1][1]
        started = {process.pid: process for process in self.deployment.processes}
        return started.get(pid) or started[psutil.Process(pid).ppid()]

    def open_gate(self):
        (self.deployment.folder / f"{self.thread}.open").touch()

    def status(self):
        return self.client.runs.get(self.thread, self.run)["status"]

    def thread_status(self):
        return self.client.threads.get(self.thread)["status"]

    def attempts(self):
        return [event["attempt"] for event in self.follower.data("metadata")]

    def row(self, *fields):
        code = f"""
import json
from runs.models import Run
row = Run.objects.values(*{fields!r}).get(pk={self.run!r})
print(json.dumps(row, default=lambda value: value.stored()))"""
        return json.loads(self.deployment.shell(code).splitlines()[-1])

    def outcomes(self):
        """How each of the run's earlier attempts ended."""
        return [past["outcome"] for past in self.row("earlier_attempts")["earlier_attempts"]]

    def assert_whole(self):
        """It succeeded, its state is right, and its client got each step's update once."""
        self.follower.finish()
        self.client = self.deployment.client()
        steps = list(range(STEPS))
        assert [update["work"]["done"] for update in self.follower.data("updates")] == [
            [step] for step in steps
        ]
        assert (self.status(), self.thread_status()) == ("success", "idle")
        assert self.client.threads.get_state(self.thread)["values"]["done"] == steps
        assert self.client.threads.get(self.thread)["values"]["done"] == steps
