"""Who is asking, and what the project's `langgraph_sdk.Auth` handlers let them do."""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import Q
from langgraph_sdk import Auth

from agentseek.core.auth.makers import maker_needed
from agentseek.core.auth.refusals import rechecking, refusals
from agentseek.core.auth.run_calls import RunCall
from agentseek.core.compat.sdk import access_handler, authenticate_handler
from agentseek.core.config.imports import import_object
from agentseek.core.config.project import project
from agentseek.core.db.bridge import db
from agentseek.core.db.thread_pools import auth_threads
from agentseek.core.encoding import jsonable, searchable
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.waiting import for_customer
from agentseek.core.errors import Forbidden, Invalid, RequestError
from agentseek.core.labels import UNKNOWN_MAKER, label
from agentseek.core.lifetime import per_runtime
from agentseek.core.users import User

_NOTHING = Q(pk__in=[])
_OF_A_RUN = ("create_run", "read")


@per_runtime
def project_auth() -> Auth | None:
    config = project()
    if config.auth.path is None:
        return None
    auth = import_object(config, "auth.path", config.auth.path)
    if not isinstance(auth, Auth):
        raise config.error("auth.path", f"{config.auth.path} is not a langgraph_sdk.Auth")
    if authenticate_handler(auth) is None:
        raise config.error("auth.path", f"{config.auth.path} has no @auth.authenticate handler")
    return auth


@dataclass(frozen=True)
class Caller:
    """With no user, everything is allowed: the project has no auth, or the server itself acts."""

    user: User | None = None
    # The request's headers that `http.configurable_headers` hands to the graph.
    headers: Mapping[str, str] = field(default_factory=dict)
    is_studio: bool = False
    # The request's `traceparent` and `tracestate`. They are for that request's runs, not a cron's.
    trace_context: Mapping[str, str] = field(default_factory=dict)
    # With `encryption.path`: the id of the data key of the request's context.
    customer: bytes | None = None
    # The name of the caller's API key, or inside a run the run's tenant.
    given_tenant: str = ""
    # What the request says of the run that has sent it. It is not stored with the caller.
    call: RunCall | None = None
    # Only for a run with `feedback_keys`: the address at which the caller reaches the API.
    api_url: str = ""

    @property
    def maker(self) -> str:
        """What the `made_by` column holds of a row that this caller makes."""
        return label(self.user.identity) if self.user else ""

    @property
    def tenant(self) -> str:
        """The tenant of the caller's threads, unless the priority handler gives another."""
        return self.given_tenant or self.maker

    @property
    def as_maker(self) -> dict[str, str]:
        """The fields of `Made`."""
        return {"made_by": self.maker, "tenant": self.tenant}

    def reaches_only_own(self, resource: str, action: str) -> bool:
        """Whether the caller is a user whose action no handler covers. Studio is no customer."""
        auth = project_auth()
        if auth is None or self.user is None or self.is_studio:
            return False
        return access_handler(auth, resource, action) is None

    async def authorize(self, resource: str, action: str, value: dict[str, Any]) -> Q:
        """Ask the one handler that applies. It may change `value`, and may refuse.

        Returns the filter that the rows must pass. With no handler, that is the caller's own rows.
        """
        answer = await self._answer(resource, action, value)
        verdict = None if answer is True else answer
        if resource != "store":
            await self.review_metadata(resource.removesuffix("s"), value.get("metadata"), verdict)
            if action != "create" and self.reaches_only_own(resource, action):
                return await self._own_rows(value.get("thread_id"))
        if action == "create_run" and answer is None and value["thread_id"]:
            return await self._readable_threads(value["thread_id"])
        return Q() if verdict is None else _as_filter(verdict)

    async def _readable_threads(self, thread_id: UUID) -> Q:
        """A run returns its thread's state, so a silent `create_run` handler lifts no filter."""
        auth = project_auth()
        if auth is None or len({access_handler(auth, "threads", x) for x in _OF_A_RUN}) == 1:
            return Q()
        try:
            answer = await self._answer("threads", "read", {"thread_id": thread_id})
        except RequestError as error:
            if error.status != Forbidden.status:
                raise
            # Somebody who may read no thread at all may still be meant to start runs.
            return Q()
        return Q() if answer is None or answer is True else _as_filter(answer)

    async def _own_rows(self, thread_id: UUID | None) -> Q:
        if thread_id and maker_needed.has_listeners():
            await db(maker_needed.send, None, thread_id=thread_id)
        return Q(made_by__in=(self.maker, UNKNOWN_MAKER))

    async def review_metadata(self, model: str, *given: Any) -> None:
        """Let the project's encryption handler say which keys of this metadata are secret."""
        if (keyring := project_keyring()).seals:
            with for_customer(self.customer):
                for metadata in (x for x in given if isinstance(x, dict)):
                    await keyring.review_metadata(model, metadata)

    async def _answer(self, resource: str, action: str, value: dict[str, Any]) -> Any:
        auth = project_auth()
        if auth is None or self.user is None:
            return None
        handler = access_handler(auth, resource, action)
        if handler is None:
            return None
        user = Auth.types.StudioUser(self.user.identity, True) if self.is_studio else self.user
        context = Auth.types.AuthContext(
            permissions=self.user.permissions,
            user=user,  # type: ignore[arg-type]
            resource=resource,  # type: ignore[arg-type]
            action=action,  # type: ignore[arg-type]
        )
        with refusals(assertion_status=403), auth_threads.activated():
            verdict = await handler(ctx=context, value=value)
        if verdict is False:
            raise Forbidden(f"You may not do this ({resource}: {action}).")
        with rechecking(resource, action):
            check_metadata(value)
        return verdict if verdict is None or verdict is True else jsonable(verdict)

    def configurable(self) -> dict[str, Any]:
        """What a graph or its factory learns of the caller. A client can set none of it."""
        identity = self.user.identity if self.user else ""
        return {
            **self.headers,
            **({"user_id": identity} if self.user else {}),
            "langgraph_auth_user": self.user,
            "langgraph_auth_user_id": identity,
            "langgraph_auth_permissions": self.user.permissions if self.user else [],
        }

    def stored(self) -> dict[str, Any]:
        """For a private column, from which a run or a cron acts as this caller later."""
        fields = {
            "user": self.user.stored() if self.user else None,
            "headers": dict(self.headers),
            "is_studio": self.is_studio,
            "tenant": self.given_tenant,
            "customer": self.customer.hex() if self.customer else None,
            "api_url": self.api_url,
        }
        return {name: value for name, value in fields.items() if value}

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "Caller":
        user = User(stored["user"]) if "user" in stored else None
        customer = bytes.fromhex(stored.get("customer", "")) or None
        headers, is_studio = stored.get("headers", {}), stored.get("is_studio", False)
        tenant, url = stored.get("tenant", ""), stored.get("api_url", "")
        return cls(user, headers, is_studio, customer=customer, given_tenant=tenant, api_url=url)


SERVER = Caller()
# Inside a run: whoever started it.
run_caller: ContextVar[Caller] = ContextVar("run_caller", default=SERVER)


def check_metadata(value: dict[str, Any]) -> None:
    if not isinstance(value.get("metadata") or {}, dict):
        raise Invalid("metadata: expected a dictionary.")


def _as_filter(verdict: Any) -> Q:
    if not isinstance(verdict, dict):
        raise TypeError("An auth handler must return None, True, False or a filter.")
    if searchable(verdict) != verdict:
        return _NOTHING
    result = Q()
    for key, condition in verdict.items():
        if key == "$or":
            options = [_as_filter(option) for option in condition]
            # Django drops an empty Q from an OR, although it stands for every row.
            result &= Q(_NOTHING, *options, _connector=Q.OR) if all(options) else Q()
        elif key == "$and":
            result &= Q(*filter(None, map(_as_filter, condition)))
        elif isinstance(condition, dict) and any(name.startswith("$") for name in condition):
            for operator, operand in condition.items():
                result &= _compare(key, operator, operand)
        else:
            result &= _compare(key, "$eq", condition)
    return result


def _compare(key: str, operator: str, operand: Any) -> Q:
    if operator == "$contains":
        return Q(metadata__holds={key: operand if isinstance(operand, list) else [operand]})
    if operator != "$eq":
        raise TypeError(f"An auth filter may use $eq and $contains, not {operator}.")
    # Containment uses the index, and is equality for everything but lists and objects.
    contained = Q(metadata__holds={key: operand})
    is_nested = isinstance(operand, dict | list)
    return contained & Q(metadata__has_pair=(key, operand)) if is_nested else contained
