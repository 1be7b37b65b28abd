"""One user's chat with an agent: through each way into the server, and with no server."""

import asyncio
import json
import re
from dataclasses import dataclass, field
from uuid import UUID, uuid4

from django.db.models import Q
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

import agentseek
from agentseek.core import clock
from agentseek.core.db.bridge import atomic
from agentseek.core.encoding import jsonable
from assistants.models import default_assistant_id
from runs.models import Run
from runs.waits.models import Wait
from tests.agents.world import DAY, EVENTS, Outage
from tests.console.support import plain
from tests.gateways.support import envelope, rpc, says
from tests.gateways.thread_protocol.support import data, is_ending, until
from tests.runs.waits.support import Waiting
from tests.support.api import events
from tests.support.services import eventually
from threads.messages import text_of

DONE, ASKING, FAILED, STOPPED = "done", "asking", "failed", "stopped"
# For a sleep, an event or a deadline.
WAITING = "waiting"


@dataclass
class Seen:
    """What the user is told of one run. Each way shows its own part of the result."""

    status: str
    values: dict | None = None
    reply: str | None = None
    # All the text of a stream, which ends with the reply.
    streamed: str | None = None
    # Whether that stream was ended because its text was taken back.
    is_withdrawn: bool = False
    # What the assistant has said on a page.
    bubbles: list | None = None


def yes_to(question):
    return "yes" if isinstance(question, str) else {"decisions": [{"type": "approve"}]}


@dataclass
class Alone:
    graph: object
    # Each state that the root graph has been in, and each message of any graph.
    states: list = field(default_factory=list)
    messages: list = field(default_factory=list)
    keeps_a_thread = True

    def __post_init__(self):
        self.graph = self.graph.copy({"checkpointer": InMemorySaver()})
        self.config = {"configurable": {"thread_id": str(uuid4())}}

    def say(self, text):
        return self._run(says(text))

    def answer(self):
        asked = self.graph.get_state(self.config).interrupts
        return self._run(Command(resume={x.id: yes_to(x.value) for x in asked}))

    def go_on(self):
        return self._run(None)

    def state(self):
        return jsonable(self.graph.get_state(self.config).values) or {}

    def _run(self, given):
        async def run():
            options = {"stream_mode": "values", "subgraphs": True, "durability": "sync"}
            async for namespace, values in self.graph.astream(given, self.config, **options):
                if messages := jsonable((values or {}).get("messages")):
                    self.messages += messages
                    self.states += [] if namespace else [messages]

        try:
            asyncio.run(run())
        except Outage:
            return Seen(FAILED)
        is_asking = self.graph.get_state(self.config).interrupts
        return Seen(ASKING) if is_asking else Seen(DONE, self.state())


class Classic:
    """The other ways use it for what they cannot do themselves, as an operator would."""

    keeps_a_thread = True

    def __init__(self, site, graph_id, streams):
        """`streams` chooses, where a way may stream or not."""
        self.http, self.sessions, self.graph_id = site.http, site.sessions, graph_id
        self.thread_id, self.streams = str(uuid4()), streams
        self._known_runs, self._sent = set(), set()

    @property
    def path(self):
        return f"/threads/{self.thread_id}"

    def say(self, text):
        return self._run(input=says(text))

    def answer(self):
        return self._run(command={"resume": self._answers()})

    def go_on(self):
        return self._run()

    def stop(self, run):
        path = f"/threads/{run.thread_id}/runs/{run.pk}/cancel"
        self.http.post(path).raise_for_status()

    def wake(self):
        """Send the events that are awaited, or else let time pass, and see what comes of it."""
        if self._settled().status == WAITING:
            names = {x.name for x in self._waits() if EVENTS.get(x.name)} - self._sent
            self._sent |= names
            with atomic():
                for event in [(name, x) for name in sorted(names) for x in EVENTS[name]]:
                    agentseek.send_event(UUID(self.thread_id), *event)
            if not names:
                nearest = min(x.due_at for x in self._waits()) - clock.now()
                Waiting(None, None, None, self.thread_id).let_pass(max(nearest, DAY))
        return self._settled()

    def state(self):
        return self._get("/state")["values"] or {}

    def _get(self, path):
        return self.http.get(self.path + path).raise_for_status().json()

    def _answers(self):
        return {x["id"]: yes_to(x["value"]) for x in self._get("/state")["interrupts"]}

    def _runs(self):
        return Run.objects.light().filter(thread_id=self.thread_id).order_by("created_at")

    def _waits(self):
        return Wait.objects.open().filter(thread=self.thread_id)

    def _settled(self):
        """Once no run is going on, and no wake-up is due. One query, which sees both at once."""
        is_busy = Q(ended_at=None) | Q(thread__waits__check_at__lte=clock.now() + DAY / 24)
        eventually(lambda: not self._runs().filter(is_busy).exists())
        self._known_runs = {run.pk for run in self._runs()}
        if (status := self._status()) != DONE:
            return Seen(status)
        return Seen(status, self.http.get(f"/runs/{self._runs().last().pk}/join").json())

    def _status(self):
        """Of the user's newest run, for a way that does not tell all of them apart."""
        runs = self._runs()
        run = runs.exclude(pk__in=self._known_runs).first() or runs.last()
        self._known_runs.add(run.pk)
        eventually(lambda: not runs.get(pk=run.pk).is_active)
        run = runs.get(pk=run.pk)
        # An event that was kept wakes the thread at once.
        if run.has_paused and (self._waits().exists() or runs.last() != run):
            return WAITING
        names = {"success": ASKING if run.has_paused else DONE, "interrupted": STOPPED}
        return names.get(run.status, FAILED)

    def _run(self, **fields):
        fields |= {"assistant_id": self.graph_id, "if_not_exists": "create"}
        fields |= {"stream_mode": ["values", "messages-tuple"], "stream_subgraphs": self.streams}
        with self.http.stream("POST", f"{self.path}/runs/stream", json=fields) as response:
            parts = list(events(response.raise_for_status()))
        status = self._status()
        assert (parts[-1].event == "error") == (status == FAILED), parts[-1]
        states = [part.data for part in parts if part.event == "values"]
        return Seen(status, states[-1] if states else None)


class ThreadProtocol(Classic):
    since = 0

    def say(self, text):
        return self._command("run.start", assistant_id=self.graph_id, input=says(text))

    def answer(self):
        responses = [{"interrupt_id": key, "response": x} for key, x in self._answers().items()]
        return self._command("input.respond", responses=responses)

    def go_on(self):
        return self._command("run.start", assistant_id=self.graph_id, input=None)

    def wake(self):
        seen, last = super().wake(), str(self._runs().last().pk)
        if last != self._heard:
            self._hear(seen.status, lambda x: is_ending(x) and x["event_id"].startswith(last))
        return seen

    def _command(self, method, **params):
        body = {"id": 1, "method": method, "params": params}
        reply = self.http.post(f"{self.path}/commands", json=body).raise_for_status().json()
        assert reply["type"] == "success", reply
        return self._hear(self._status(), is_ending)

    def _hear(self, status, is_last):
        wanted = {"channels": ["lifecycle", "values", "messages", "tools"], "since": self.since}
        with self.http.stream("POST", f"{self.path}/stream/events", json=wanted) as response:
            lines = response.raise_for_status().iter_lines()
            seen = until((json.loads(x[5:]) for x in lines if x.startswith("data:")), is_last)
        self.since, self._heard = seen[-1]["seq"], seen[-1]["event_id"].partition(":")[0]
        endings = {DONE: "completed", ASKING: "interrupted", WAITING: "interrupted"}
        assert data(seen, "lifecycle")[-1]["event"] == endings.get(status, "failed")
        states = data([x for x in seen if not x["params"]["namespace"]], "values")
        return Seen(status, states[-1] if states else None)


class OpenAI(Classic):
    def say(self, text):
        body = {"model": self.graph_id, "stream": self.streams, **says(text)}
        headers = {"X-Thread-Id": self.thread_id}
        response = self.http.post("/v1/chat/completions", json=body, headers=headers)
        if response.headers["content-type"].startswith("text/event-stream"):
            chunks = [json.loads(x[5:]) for x in response.text.split("\n") if x[:7] == "data: {"]
            deltas = [x["choices"][0]["delta"] for x in chunks if x.get("choices")]
            error = chunks[-1].get("error", {})
            seen = Seen(self._status(), streamed="".join(x.get("content") or "" for x in deltas))
        else:
            error, choices = response.json().get("error", {}), response.json().get("choices")
            seen = Seen(self._status(), reply=choices and choices[0]["message"]["content"])
        seen.is_withdrawn = error.get("code") == "reply_restarted"
        expected = {FAILED: "run_failed", STOPPED: "run_cancelled"}.get(seen.status)
        assert seen.is_withdrawn or error.get("code") == expected, response.text
        return seen

    def answer(self):
        return self.say("yes") if list(self._answers().values()) == ["yes"] else super().answer()


class MCP(Classic):
    keeps_a_thread = False

    def say(self, text):
        result = rpc(self.http, "/mcp", "tools/call", name=self.graph_id, arguments=says(text))
        result = result["result"]
        reply = "".join(part["text"] for part in result["content"])
        if waiting := re.search("goes on by itself on thread ([0-9a-f-]+)", reply):
            self.thread_id = waiting[1]
            return Seen(WAITING)
        if not result.get("isError"):
            return Seen(DONE, result["structuredContent"], reply)
        return Seen(STOPPED if "cancel" in reply else ASKING if "an answer" in reply else FAILED)


class A2A(Classic):
    STATES = {"COMPLETED": DONE, "INPUT_REQUIRED": ASKING, "FAILED": FAILED, "CANCELED": STOPPED}
    task_id = None

    def say(self, text):
        return self._send({"text": text})

    def answer(self):
        if self.task_id is None:
            return super().answer()
        return self._send({"data": self._answers()}, taskId=self.task_id)

    def go_on(self):
        self.task_id = None
        return super().go_on()

    def wake(self):
        seen = super().wake()
        if self.task_id and seen.status != WAITING:
            task = rpc(self.http, f"/a2a/{self.graph_id}", "GetTask", id=self.task_id)["result"]
            assert self._status_of(task) == seen.status, task
            texts = [x["parts"][0]["text"] for x in task["artifacts"] if x["name"] == "reply"]
            seen.reply = "".join(texts)
        return seen

    def stop(self, run):
        answer = rpc(
            self.http, f"/a2a/{self.graph_id}", "CancelTask", id=run.metadata["a2a_task_id"]
        )
        assert "result" in answer, answer

    def _send(self, part, **fields):
        path = f"/a2a/{self.graph_id}"
        message = {"messageId": uuid4().hex, "role": "ROLE_USER", "contextId": self.thread_id}
        message |= {"parts": [part], **fields}
        if not self.streams:
            task = rpc(self.http, path, "SendMessage", message=message)["result"]["task"]
            results = [{"artifactUpdate": {"artifact": x}} for x in task.get("artifacts", ())]
            results.append({"task": task})
        else:
            body, results = envelope("SendStreamingMessage", message=message), []
            with self.http.stream("POST", path, json=body) as sent:
                for part in events(sent.raise_for_status()):
                    results.append(part.data["result"])
                    # The stream would stay open through a sleep.
                    if "has not finished" in str(results[-1]):
                        break
        reply = ""
        for result in results:
            update = result.get("artifactUpdate", {})
            if update.get("artifact", {}).get("name") == "reply":
                reply = reply if update.get("append") else ""
                reply += update["artifact"]["parts"][0]["text"]
            self.task_id = result.get("task", {}).get("id", self.task_id)
        [last] = results[-1].values()
        return Seen(WAITING if self._status() == WAITING else self._status_of(last), reply=reply)

    def _status_of(self, task):
        return self.STATES[task["status"]["state"].removeprefix("TASK_STATE_")]


class Playground(Classic):
    def say(self, text):
        self._post("send", mode="message", message=text)
        return self._seen()

    def answer(self):
        page = self._page()
        names = ("interrupt", "revision")
        form = {x: re.search(f'name="{x}" value="([^"]*)"', page)[1] for x in names}
        self._post("answer", **form, answer="yes", format="text", **{"decision-0": "approve"})
        return self._seen()

    def go_on(self):
        assert "do/retry/" in self._page()
        self._post("retry")
        return self._seen()

    def stop(self, run):
        self._post("stop")

    def _request(self, method, path, **options):
        token = "t" * 32
        cookies = f"agentseek_session={self.sessions['root']}; csrftoken={token}"
        response = self.http.request(
            method,
            f"/admin/agentseek/playground/{self.thread_id}/{path}",
            params={"assistant": str(default_assistant_id(self.graph_id))},
            headers={"Cookie": cookies, "X-CSRFToken": token},
            **options,
        )
        assert response.status_code == 200, response.text
        return response.json()

    def _post(self, action, **form):
        self._request("POST", f"do/{action}/", data=form)

    def _page(self):
        return self._request("GET", "live/")["panels"]["chat"]

    def _seen(self):
        status, page = self._status(), self._page()
        assert ("pg-failure" in page) >= (status == FAILED)
        assert ("Waiting for your answer" in page) >= (status == ASKING)
        bubbles = re.findall(r'<div class="pg-prose">(.*?)</div>', page, re.DOTALL)
        return Seen(status, bubbles=[plain(bubble) for bubble in bubbles])


def reply_in(values, agent):
    """What a client that takes only a text should be given."""
    last = values["messages"][-1]
    if last["type"] == "ai" or agent.returns_direct:
        return text_of(last)
    structured = values.get("structured_response")
    return json.dumps(structured, separators=(",", ":")) if structured else ""


WAYS = [Classic, ThreadProtocol, OpenAI, MCP, A2A, Playground]
