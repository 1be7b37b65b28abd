from uuid import UUID

from django.db.models import F

from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from runs.streaming.hub import Topic, hub
from runs.waits.models import KeptEvent, Wait
from tests.support.services import eventually
from threads.models import Thread


class Waiting:
    """A thread, as its client sees it."""

    def __init__(self, client, http, graph, thread_id=None):
        self.client, self.http, self.graph = client, http, graph
        self.id = thread_id or client.threads.create()["thread_id"]

    def run(self, **options):
        self.result = self.client.runs.wait(self.id, self.graph, **options)
        return self

    def create(self, **options):
        return self.client.runs.create(self.id, self.graph, **options)["run_id"]

    def answer(self, resume, **options):
        return self.run(command={"resume": resume}, **options)

    def post(self, name, data=None, **headers):
        body = {"name": name, "data": data}
        return self.http.post(f"/threads/{self.id}/events", json=body, headers=headers)

    def send(self, name, data=None):
        """Returns once the run that the event has started, if any, is over."""
        if run_id := self.post(name, data).raise_for_status().json()["run_id"]:
            self.client.runs.join(self.id, run_id)
        return self

    def let_pass(self, length, rings=True):
        """Move the thread's times back, and have the server look at them."""
        with atomic():
            Thread.objects.filter(pk=self.id).lock()
            times = {name: F(name) - length for name in ("due_at", "opened_at")}
            times |= {"check_at": F("check_at") - length} if rings else {}
            Wait.objects.open().filter(thread=self.id).update(**times)
            KeptEvent.objects.filter(thread=self.id).update(created_at=F("created_at") - length)
        hub().emit(Topic.WAIT_ARMED, [clock.now()])
        return self

    def comes_to(self, log, status="idle"):
        eventually(lambda: (self.log, self.status), (log, status))
        return self

    @property
    def pk(self):
        return UUID(self.id)

    @property
    def state(self):
        return self.client.threads.get_state(self.id)

    @property
    def log(self):
        return (self.state["values"] or {}).get("log")

    @property
    def status(self):
        return self.client.threads.get(self.id)["status"]

    @property
    def asked(self):
        return [one["value"] for one in self.state["interrupts"]]

    @property
    def waits(self):
        """Oldest first."""
        return self.http.get(f"/threads/{self.id}/waits").raise_for_status().json()[::-1]

    @property
    def outcomes(self):
        return [wait["outcome"] for wait in self.waits]

    @property
    def kept(self):
        return [x.data for x in KeptEvent.objects.filter(thread=self.id).order_by("pk")]

    @property
    def will_wake(self):
        return Wait.objects.filter(thread=self.id, check_at__isnull=False).exists()
