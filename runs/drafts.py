"""A run that has been asked for, on its way through the auth handlers to becoming a row."""

from dataclasses import dataclass, field
from typing import Any, Self
from uuid import UUID, uuid4

from django.db.models import Q
from langsmith.utils import tracing_is_enabled

from agentseek.core.access import Caller
from agentseek.core.db.bridge import db
from agentseek.core.encoding import jsonable, mend_surrogates
from agentseek.core.errors import Invalid
from agentseek.core.schemas import stamped_metadata
from agentseek.core.secrets import split_credentials
from assistants import service as assistants
from assistants.graphs import check_nodes
from assistants.models import Assistant
from assistants.schemas import context_of
from runs.models import Run
from runs.schemas import RunCreate
from runs.webhooks.policy import check_url
from threads import service as threads
from threads.models import Thread
from threads.schemas import CheckpointRef, ThreadPatch

# Keys of `configurable` that say where a run is. They are no part of its context.
_PLACE = ("thread_id", "run_id", "checkpoint_ns", "checkpoint_id", "checkpoint_map", "cron_id")


@dataclass
class Draft:
    caller: Caller
    body: RunCreate
    thread_id: UUID
    assistant_id: UUID
    metadata: dict[str, Any]
    kwargs: dict[str, Any]
    # To be inserted if `thread_id` does not exist.
    new_thread: Thread | None
    is_stateless: bool
    run_id: UUID = field(default_factory=uuid4)
    cron_id: UUID | None = None
    is_awaited: bool = False
    thread_filter: Q = field(default_factory=Q)
    assistant_filter: Q = field(default_factory=Q)

    @classmethod
    def of(cls, caller: Caller, thread_id: UUID | None, body: RunCreate) -> Self:
        """Without a thread id the run is stateless. For a client, call `authorize` next."""
        if body.feedback_keys and not tracing_is_enabled():
            raise Invalid("feedback_keys needs LangSmith tracing, which is off on this server.")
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
            kwargs=_kwargs(body, temporary=is_stateless and body.on_completion == "delete"),
            new_thread=Thread.new(thread_id, dict(body.metadata)) if may_create else None,
            is_stateless=is_stateless,
        )

    async def authorize(self) -> Self:
        if self.caller.user is None:
            return self
        strategy = self.body.multitask_strategy
        value = {
            "run_id": self.run_id,
            "thread_id": None if self.is_stateless else self.thread_id,
            "assistant_id": self.assistant_id,
            "status": "pending",
            "metadata": self.metadata,
            "kwargs": self.kwargs,
            "multitask_strategy": strategy,
            "prevent_insert_if_inflight": strategy == "reject",
            "if_not_exists": self.body.if_not_exists,
            "after_seconds": self.body.after_seconds,
            "action": strategy if strategy in ("interrupt", "rollback") else None,
        }
        allowed = await self.caller.authorize("threads", "create_run", value)
        self.metadata = stamped_metadata(value)
        self.thread_filter = Q() if self.is_stateless else allowed
        self.assistant_filter = await assistants.runnable(self.caller, self.assistant_id)
        if self.kwargs["temporary"]:
            self.new_thread = Thread.new(self.thread_id, self.metadata)
        elif self.new_thread and not await db(Thread.objects.filter(pk=self.thread_id).exists):
            wanted = ThreadPatch(metadata=self.metadata)
            self.new_thread, _ = await threads.draft(self.caller, self.thread_id, wanted)
        else:
            self.new_thread = None
        return self

    def as_run(self, assistant: Assistant) -> tuple[Run, dict[str, Any]]:
        """The unsaved run, with its settings laid over the assistant's, and the thread's config."""
        check_nodes(assistant.graph_id, self._named_nodes())
        own_config, caller = self.kwargs["config"], self.caller
        own_context = own_config.get("configurable", {}) | self.kwargs["context"]
        settings = assistant.context | own_context
        reserved = {*_PLACE, *caller.configurable()}
        # LangGraph reads its own machinery, such as the saver, from keys with this prefix.
        settings = {k: v for k, v in settings.items() if k not in reserved and k[:8] != "__pregel"}
        context, credentials = split_credentials(settings)
        ids = {"graph_id": assistant.graph_id, "assistant_id": str(assistant.pk)}
        configurable = {
            "user_id": caller.user.identity if caller.user else "",
            **context,
            **ids,
            **self._checkpoint().configurable(),
            **({"cron_id": str(self.cron_id)} if self.cron_id else {}),
            "thread_id": str(self.thread_id),
            "run_id": str(self.run_id),
        }
        config = assistant.config | own_config | {"configurable": configurable}
        kwargs = self.kwargs | {"config": config, "context": context}
        taken = {
            "config": sorted(assistant.config.keys() - {"configurable", *own_config}),
            "context": sorted(context.keys() - own_context.keys()),
        }
        kwargs |= {"from_assistant": taken} if any(taken.values()) else {}
        secrets = caller.stored() | ({"configurable": credentials} if credentials else {})
        run = Run(
            run_id=self.run_id,
            thread_id=self.thread_id,
            assistant_id=assistant.pk,
            graph_id=assistant.graph_id,
            metadata=assistant.metadata | self.metadata | ids,
            kwargs=kwargs,
            multitask_strategy=self.body.multitask_strategy,
            secrets=secrets or None,
            is_awaited=self.is_awaited,
        )
        return run, {"configurable": context}

    def _named_nodes(self) -> list[str]:
        body = self.body
        breakpoints = (body.interrupt_before, body.interrupt_after)
        names = [name for some in breakpoints if isinstance(some, list) for name in some]
        if body.command and not body.checkpoint.checkpoint_ns:
            goto = body.command.goto
            targets = goto if isinstance(goto, list) else [goto]
            names += [x if isinstance(x, str) else x.node for x in targets if x]
        return names

    def _checkpoint(self) -> CheckpointRef:
        body = self.body
        in_config = body.config.configurable.get("checkpoint_id")
        chosen = body.checkpoint.checkpoint_id or body.checkpoint_id or in_config
        return body.checkpoint.model_copy(update={"checkpoint_id": chosen and str(chosen)})


def _kwargs(body: RunCreate, temporary: bool) -> dict[str, Any]:
    config = mend_surrogates(body.config.given())
    modes = [body.stream_mode] if isinstance(body.stream_mode, str) else body.stream_mode
    durability = body.durability or ("exit" if body.checkpoint_during is False else "async")
    tracer = body.langsmith_tracer
    return {
        "input": body.input,
        "command": body.command and body.command.model_dump(exclude_unset=True),
        "config": config,
        "context": context_of(config, body.context),
        "stream_mode": list(dict.fromkeys(modes)) or ["values"],
        "interrupt_before": body.interrupt_before,
        "interrupt_after": body.interrupt_after,
        "webhook": body.webhook,
        "feedback_keys": body.feedback_keys,
        "langsmith_tracer": tracer and jsonable(tracer.model_dump(exclude_none=True)),
        "temporary": temporary,
        "subgraphs": body.stream_subgraphs,
        "resumable": body.stream_resumable,
        "checkpoint_during": durability != "exit",
        "durability": durability,
    }
