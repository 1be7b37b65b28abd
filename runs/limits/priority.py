"""The project's `langgraph_sdk.Priority` handler, which is asked at a thread's first run."""

import logging
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from agentseek.core.auth.access import Caller, refusals
from agentseek.core.compat.sdk import PRIORITY, assign_handler, priority_context
from agentseek.core.config.imports import import_object
from agentseek.core.config.project import project
from agentseek.core.db.thread_pools import auth_threads
from agentseek.core.errors import HandlerFailed, RequestError, first_problem
from agentseek.core.lifetime import per_runtime
from agentseek.core.users import User
from threads.models import Thread

logger = logging.getLogger("agentseek.limits")

# The SDK's name for having no group.
NO_GROUP = "default"


class ThreadPriority(NamedTuple):
    """These two fields of a thread."""

    run_priority: int
    fairness_group: str

    @classmethod
    def of(cls, thread: Thread) -> "ThreadPriority | None":
        if thread.run_priority is None:
            return None
        return cls(thread.run_priority, thread.fairness_group or NO_GROUP)


class _Returned(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    priority: Annotated[int, Field(ge=-5, le=5)] | None = None
    fairness_group: Annotated[str, Field(max_length=256, pattern=r"^[^\x00]*$")] | None = None


@per_runtime
def priority_handler() -> Callable[[Any], Awaitable[Any]] | None:
    config = project()
    if config.priority is None:
        return None
    if not PRIORITY.is_installed:
        raise config.error("priority", f"it needs langgraph-sdk {PRIORITY.first_version} or later")
    path = config.priority.path
    if handler := assign_handler(import_object(config, "priority.path", path)):
        return handler
    raise config.error("priority.path", f"{path} is no Priority with a @priority.assign handler")


async def ask_for_priority(caller: Caller, facts: dict[str, Any]) -> ThreadPriority:
    """`facts` are the fields of the SDK's `PriorityContext` that do not describe the user."""
    handler, user = priority_handler(), caller.user or User({"identity": ""})
    assert handler is not None
    context = priority_context(user=user, permissions=user.permissions, **facts)
    try:
        with refusals(assertion_status=403), auth_threads.activated():
            returned = await handler(context)
    except RequestError:
        raise
    except Exception as error:
        logger.exception("The priority handler failed")
        raise HandlerFailed(f"The priority handler failed with {type(error).__name__}.") from None
    try:
        settings = _Returned.model_validate({} if returned is None else returned)
    except ValidationError as error:
        problem = f"The priority handler returned no PrioritySettings. {first_problem(error)}."
        raise HandlerFailed(problem) from None
    return ThreadPriority(settings.priority or 0, settings.fairness_group or NO_GROUP)
