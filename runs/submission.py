"""A run that has been asked for, by a request, a cron or an answer, until it is queued."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self
from uuid import UUID, uuid4

from django.db.models import Q

from agentseek.core.auth.access import Caller
from agentseek.core.auth.refusals import checked_json, rechecking
from agentseek.core.auth.run_calls import RunCall
from agentseek.core.compat.pregel import TOOLS_STREAM_MODE
from agentseek.core.db.bridge import db
from agentseek.core.db.sealed_fields import own_customer
from agentseek.core.encoding import jsonable, replace_surrogates
from agentseek.core.errors import Conflict, Invalid, RequestError
from agentseek.core.http.schemas import stamped_metadata, validated
from agentseek.core.labels import label
from agentseek.core.secrets import split_credentials, unmasked_settings
from assistants import service as assistants
from assistants.graph_config import THREAD_PROTOCOL_KEY, without_server_keys
from assistants.graphs import check_graph_id, check_nodes
from assistants.models import Assistant, graph_of_default
from assistants.schemas import context_of
from runs.family import Lineage
from runs.idempotency.keys import RequestKey
from runs.limits.priority import NO_GROUP, ThreadPriority, ask_for_priority, priority_handler
from runs.models import ACTIVE, Run, RunQuerySet, RunStatus
from runs.schemas import RunCreate
from runs.spec import CHECKPOINT_KEYS, RunSpec
from runs.values import Secrets
from runs.webhooks.policy import check_url
from threads import service as threads
from threads.models import Thread, missing_thread
from threads.schemas import CheckpointRef, ThreadPatch

# Keys of `configurable` that say where a run is. They are no part of its context.
_PLACE = ("thread_id", "run_id", *CHECKPOINT_KEYS, "cron_id")
# The key of a run's metadata that names the run it retries.
RETRY_OF = "retry_of"


@dataclass
class Submission:
    caller: Caller
    body: RunCreate
    thread_id: UUID
    assistant_id: UUID
    metadata: dict[str, Any]
    spec: RunSpec
    # To be inserted if `thread_id` does not exist.
    new_thread: Thread | None
    is_stateless: bool
    run_id: UUID = field(default_factory=uuid4)
    cron_id: UUID | None = None
    is_awaited: bool = False
    # The server answers the thread's waits. See `runs.waits`.
    is_wake_up: bool = False
    thread_filter: Q = field(default_factory=Q)
    assistant_filter: Q = field(default_factory=Q)
    # Set the key before `authorize`. Queueing a repeat gives the run that its first copy made.
    key: RequestKey | None = None
    # The first copy's run, if `authorize` has found it already.
    repeats: Run | None = None
    # The thread's priority, or the one that it is to get. None without a priority handler.
    priority: ThreadPriority | None = None
    # For a run without a user that follows up on another: the earlier run's tenant.
    inherited_tenant: str = ""
    # For a run that a run starts: its parent, with the runs above that.
    lineage: Lineage | None = None

    @classmethod
    def of(cls, caller: Caller, thread_id: UUID | None, body: RunCreate) -> Self:
        """Without a thread id the run is stateless. For a client, call `authorize` next."""
        if body.webhook:
            check_url(body.webhook)
        is_stateless, thread_id = thread_id is None, thread_id or uuid4()
        may_create = is_stateless or body.if_not_exists == "create"
        return cls(
            caller=caller,
            body=body,
            thread_id=thread_id,
            assistant_id=assistants.assistant_id_of(body.assistant_id),
            metadata=dict(body.metadata),
            spec=_spec_of(body, temporary=is_stateless and body.on_completion == "delete"),
            new_thread=Thread.new(thread_id, dict(body.metadata), caller) if may_create else None,
            is_stateless=is_stateless,
        )

    @property
    def tenant(self) -> str:
        if self.priority and self.priority.fairness_group != NO_GROUP:
            return label(self.priority.fairness_group)
        return self.caller.maker or self.caller.tenant or self.inherited_tenant

    @property
    def needs_priority(self) -> bool:
        return not (self.priority or self.repeats or priority_handler() is None)

    async def authorize(self) -> Self:
        """Ask the project's handlers: those of `encryption`, `auth` and `priority`."""
        await self.caller.review_metadata("run", self.metadata)
        if call := self.caller.call:
            await db(self.descend_from, call, self.caller)
        await self._ask_auth_handlers()
        if self.needs_priority and (facts := await db(self.read_priority)):
            self.priority = await ask_for_priority(self.caller, facts)
        return self

    def descend_from(self, call: RunCall, sender: Caller | None = None) -> None:
        """Synchronous. Makes this a child of the calling run, if that run is the sender's own."""
        self.lineage = Lineage.of(call.run_id, sender)
        if self.lineage:
            self.lineage.check_depth()
        while self.lineage and call.key and not self.key:
            self.run_id = call.id_of_what_it_makes(self.caller.tenant, self.caller.customer)
            found = Run.objects.filter(pk=self.run_id).first()
            if not (found and _was_called_off(found)):
                self.repeats = found
                return
            call = call.again()

    def read_priority(self) -> dict[str, Any] | None:
        """Synchronous. Takes the thread's priority, or else returns what the handler is given."""
        threads = Thread.objects.light().kept().filter(self.thread_filter, pk=self.thread_id)
        if (thread := threads.first() or self.new_thread) is None:
            raise missing_thread(self.thread_id)
        if priority := ThreadPriority.of(thread):
            self.priority = priority
            return None
        if graph_id := graph_of_default(self.assistant_id):
            assistant = Assistant.objects.filter(pk=self.assistant_id).first()
            assistant = assistant or Assistant.objects.add_default(graph_id)
        else:
            assistant = Assistant.objects.filter(self.assistant_filter).find(self.assistant_id)
        return {
            "thread_id": None if self.is_stateless else str(thread.pk),
            "thread_metadata": deepcopy(thread.metadata),
            "assistant_id": str(assistant.pk),
            "graph_id": assistant.graph_id,
            "assistant_metadata": assistant.metadata,
            "run_metadata": deepcopy(self.metadata),
            "cron_id": self.cron_id and str(self.cron_id),
        }

    async def _ask_auth_handlers(self) -> None:
        if self.caller.user is None or self.repeats:
            return
        if self.key and (earlier := await db(self.key.earlier_run)) and await self._reads(earlier):
            # The handler for new runs might charge for this one again, or refuse it.
            self.repeats = earlier
            return
        strategy = self.body.multitask_strategy
        value = {
            "run_id": self.run_id,
            "thread_id": None if self.is_stateless else self.thread_id,
            "assistant_id": self.assistant_id,
            "status": "pending",
            "metadata": self.metadata,
            "kwargs": self.spec.as_kwargs(),
            "multitask_strategy": strategy,
            "prevent_insert_if_inflight": strategy == "reject",
            "if_not_exists": self.body.if_not_exists,
            "after_seconds": self.body.after_seconds,
            "action": strategy if strategy in ("interrupt", "rollback") else None,
        }
        allowed = await self.caller.authorize("threads", "create_run", value)
        # The handler may have changed both.
        with rechecking("threads", "create_run"):
            self.metadata, self.spec = stamped_metadata(value), self._recheck(value.get("kwargs"))
        self.thread_filter = Q() if self.is_stateless else allowed
        self.assistant_filter = await assistants.runnable(self.caller, self.assistant_id)
        if (named := self.body.assistant_version) and named == self.spec.assistant_version:
            await assistants.check_may_name(self.caller, self.assistant_id, named)
        if self.spec.temporary:
            self.new_thread = Thread.new(self.thread_id, self.metadata, self.caller)
        elif self.new_thread and not await db(Thread.objects.filter(pk=self.thread_id).exists):
            wanted = ThreadPatch(metadata=self.metadata)
            self.new_thread, _ = await threads.draft(self.caller, self.thread_id, wanted)
        else:
            self.new_thread = None

    def _recheck(self, kwargs: Any) -> RunSpec:
        """The spec as a handler has left it, held to the rules for a client's request."""
        left, asked = RunSpec.from_kwargs(checked_json(kwargs, "kwargs")), self.spec
        fields = vars(left) | {
            "assistant_id": self.body.assistant_id,
            "stream_subgraphs": left.subgraphs,
            "stream_resumable": left.resumable,
        }
        body = validated(RunCreate, fields)
        if body.webhook and body.webhook != asked.webhook:
            check_url(body.webhook)
        if left.temporary and not self.is_stateless:
            raise Invalid("temporary: it would delete the thread that the request names.")
        if left.protocol != asked.protocol:
            raise Invalid("protocol: the client could not read the run's events.")
        # A client may set only one of `context` and `configurable`. A handler may add to either.
        spec = _spec_of(body.model_copy(update={"context": None}), bool(left.temporary))
        return replace(spec, context=body.context or {}, protocol=asked.protocol, extra=left.extra)

    def as_run(self, assistant: Assistant) -> tuple[Run, dict[str, Any]]:
        """The unsaved run, with its settings laid over the assistant's, and the thread's config."""
        named = self.spec.assistant_version
        version = assistant.at(named or assistant.version_for(self.thread_id))
        check_graph_id(version.graph_id)
        check_nodes(version.graph_id, self._named_nodes())
        own_config, caller = self.spec.config, self.caller
        given = self.spec.configurable | self.spec.context
        own_context = unmasked_settings(given, version.context)
        settings = version.context | own_context
        reserved = {*_PLACE, *caller.configurable()}
        settings = {k: v for k, v in without_server_keys(settings).items() if k not in reserved}
        context, credentials = split_credentials(settings)
        ids = {"graph_id": version.graph_id, "assistant_id": str(assistant.pk)}
        cron = {"cron_id": str(self.cron_id)} if self.cron_id else {}
        configurable = {
            "user_id": caller.user.identity if caller.user else "",
            **context,
            **ids,
            **self._checkpoint().configurable(),
            **cron,
            **({THREAD_PROTOCOL_KEY: True} if self.spec.protocol else {}),
            "thread_id": str(self.thread_id),
            "run_id": str(self.run_id),
        }
        config = version.config | own_config | {"configurable": configurable}
        taken = {
            "config": sorted(version.config.keys() - {"configurable", *own_config}),
            "context": sorted(context.keys() - own_context.keys()),
        }
        taken = taken if any(taken.values()) else {}
        spec = replace(self.spec, config=config, context=context, from_assistant=taken)
        lent = sorted(credentials.keys() - own_context.keys())
        secrets = Secrets(caller, credentials, dict(caller.trace_context), lent)
        run = Run(
            run_id=self.run_id,
            thread_id=self.thread_id,
            assistant_id=assistant.pk,
            assistant_version=version.version,
            rollout=assistant.rollouts if assistant.is_split and not named else None,
            graph_id=version.graph_id,
            tenant=self.tenant,
            priority=self.priority.run_priority if self.priority else 0,
            metadata=assistant.metadata | self.metadata | ids | cron,
            kwargs=spec.as_kwargs(),
            multitask_strategy=self.body.multitask_strategy,
            secrets=secrets if secrets.stored() else None,
            is_awaited=self.is_awaited,
            parent_run_id=self.lineage.parent_id if self.lineage else None,
            ancestors=list(map(str, self.lineage.threads)) if self.lineage else None,
        )
        return run, {"configurable": context}

    async def _reads(self, run: Run) -> bool:
        try:
            allowed = await threads.permitted(self.caller, "read", run.thread_id, run_id=run.pk)
        except RequestError:
            return False
        return await db(Thread.objects.filter(allowed, pk=run.thread_id).exists)

    def _named_nodes(self) -> list[str]:
        spec = self.spec
        breakpoints = (spec.interrupt_before, spec.interrupt_after)
        names = [name for some in breakpoints if isinstance(some, list) for name in some]
        if spec.command and not self.body.checkpoint.checkpoint_ns:
            goto = spec.command.get("goto")
            targets = goto if isinstance(goto, list) else [goto]
            names += [x if isinstance(x, str) else x["node"] for x in targets if x]
        return names

    def _checkpoint(self) -> CheckpointRef:
        body = self.body
        in_config = body.config.configurable.get("checkpoint_id")
        chosen = body.checkpoint.checkpoint_id or body.checkpoint_id or in_config
        return body.checkpoint.model_copy(update={"checkpoint_id": chosen and str(chosen)})


def _was_called_off(child: Run) -> bool:
    """As by the clean-up of a node that was cut off, whose replay still needs a result."""
    is_unfinished = child.is_active or child.status == RunStatus.INTERRUPTED
    # If a newer run has superseded the child, a second child would supersede that run in turn.
    return is_unfinished and child.cancel_reason not in ("", "superseded")


def acting_runs(thread_id: UUID) -> RunQuerySet:
    """Newest first, so the first is the one that left the thread as it is."""
    has_acted = Q(status__in=ACTIVE) | ~Q(checkpoint_id="")
    return Run.objects.filter(has_acted, thread_id=thread_id, attempt__gt=0).order_by("-started_at")


def follow_up(
    caller: Caller, thread: Thread, earlier: Run | None, request: dict[str, Any]
) -> Submission:
    """An answer, a retry or a fork: the request's fields, laid over those of the earlier run.

    A copied thread has no earlier run.
    """
    body = validated(RunCreate, _inherited_fields(thread, earlier) | request)
    if thread.discard_at:
        # A stateless run's retry gets a new thread, which is the same customer's.
        caller = replace(caller, customer=own_customer(thread) or caller.customer)
    submission = Submission.of(caller, None if thread.discard_at else thread.pk, body)
    spec = submission.spec
    config: dict[str, Any]
    if earlier is None:
        config, context = {}, thread.config.get("configurable", {})
    else:
        config, context = _own_settings(earlier.spec)
        metadata = {name: value for name, value in earlier.metadata.items() if name != RETRY_OF}
        submission.metadata = metadata | submission.metadata
        submission.inherited_tenant = earlier.tenant
        spec = replace(spec, protocol=earlier.spec.protocol)
        if submission.assistant_id == earlier.assistant_id and not spec.assistant_version:
            spec = replace(spec, assistant_version=earlier.spec.assistant_version)
    submission.spec = replace(spec, config=config | spec.config, context=context | spec.context)
    return submission


def _inherited_fields(thread: Thread, earlier: Run | None) -> dict[str, Any]:
    if earlier is not None:
        spec = earlier.spec
        return {
            "assistant_id": str(earlier.assistant_id),
            "interrupt_before": spec.interrupt_before,
            "interrupt_after": spec.interrupt_after,
            "durability": spec.durability,
            "langsmith_tracer": spec.langsmith_tracer,
            "webhook": spec.webhook,
            "stream_mode": spec.stream_mode,
            "stream_subgraphs": spec.subgraphs,
            "stream_resumable": spec.resumable,
        }
    if thread.graph_id is None:
        raise Conflict("The thread has no graph yet.")
    return {"assistant_id": thread.metadata.get("assistant_id") or thread.graph_id}


def _own_settings(spec: RunSpec) -> tuple[dict[str, Any], dict[str, Any]]:
    """The config and context, without what came from the assistant, which may have changed."""
    not_config = {"configurable", *spec.from_assistant.get("config", ())}
    not_context = spec.from_assistant.get("context", ())
    return (
        {name: value for name, value in spec.config.items() if name not in not_config},
        {name: value for name, value in spec.context.items() if name not in not_context},
    )


def _spec_of(body: RunCreate, temporary: bool) -> RunSpec:
    config = replace_surrogates(body.config.given())
    modes = [body.stream_mode] if isinstance(body.stream_mode, str) else body.stream_mode
    if "tools" in modes:
        TOOLS_STREAM_MODE.require()
    tracer = body.langsmith_tracer
    return RunSpec(
        assistant_version=body.assistant_version,
        input=body.input,
        command=body.command.model_dump(exclude_unset=True) if body.command else None,
        config=config,
        context=context_of(config, body.context),
        stream_mode=list(dict.fromkeys(modes)) or ["values"],
        interrupt_before=body.interrupt_before,
        interrupt_after=body.interrupt_after,
        webhook=body.webhook,
        feedback_keys=body.feedback_keys,
        langsmith_tracer=jsonable(tracer.model_dump(exclude_none=True)) if tracer else None,
        temporary=temporary,
        subgraphs=body.stream_subgraphs,
        resumable=body.stream_resumable,
        durability=body.durability or ("exit" if body.checkpoint_during is False else "async"),
    )
