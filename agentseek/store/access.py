"""Which items a caller reaches, and whose an item is after a put."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from langchain_core.runnables.config import var_child_runnable_config
from langgraph.store.base import GetOp, PutOp

from agentseek.core.auth.access import SERVER, Caller, run_caller
from agentseek.core.errors import Forbidden
from agentseek.core.labels import label
from agentseek.core.users import User
from agentseek.store.models import Item, ItemQuerySet, items
from agentseek.store.namespaces import USERS, from_path, home_of, names

_ANOTHERS = "That item is not yours"


@dataclass(frozen=True)
class Access:
    caller: Caller
    # A user's request that no auth handler covers.
    only_own: bool = False

    @property
    def identity(self) -> str:
        return self.caller.user.identity if self.caller.user else ""

    @property
    def marks(self) -> dict[str, Any]:
        """The columns that say who put an item."""
        return {**self.caller.as_maker, "is_unchecked": self.only_own}

    def reach(self) -> ItemQuerySet:
        if self.only_own:
            return items().owned_by(self.identity)
        return items().not_planted_on(self.identity) if self.identity else items()

    def check(self, op: GetOp | PutOp) -> None:
        """Refuse a namespace that can hold no item of the user's, whatever is there."""
        if not self.only_own:
            return
        action = "get" if isinstance(op, GetOp) else "delete" if op.value is None else "put"
        if not names(op.namespace, self.identity):
            own = home_of(self.identity)[1]
            raise _refusal(action, f"The namespace does not have your identity, {own}, as a label")
        is_a_home = op.namespace[0] == USERS
        if action == "put" and is_a_home and not names(op.namespace[1:2], self.identity):
            raise _refusal(action, f"The label after `{USERS}` must be your identity")

    def erase(self, ids: Sequence[UUID]) -> None:
        """Delete the items. Needs a transaction, which a refusal rolls back."""
        chosen = items().filter(pk__in=ids).order_by("pk")
        (chosen.owned_by(self.identity) if self.only_own else chosen).erase()
        if self.only_own and chosen.live().exists():
            raise _refusal("delete", _ANOTHERS)

    def take_over(self, ids: Sequence[UUID]) -> None:
        """Settle whose the items are that a put has replaced, in its transaction."""
        replaced = items().filter(pk__in=ids).exclude(**self.marks)
        rows = list(replaced.only("path", "made_by", "is_unchecked"))
        if self.only_own and rows and replaced.owned_by(self.identity).count() < len(rows):
            raise _refusal("put", _ANOTHERS)
        items().filter(pk__in=[x.pk for x in rows if self._takes(x)]).update(**self.marks)

    def _takes(self, item: Item) -> bool:
        """A user's own item stays theirs, so a job that tidies their memories takes none away."""
        namespace = from_path(item.path)
        if item.made_by is None:
            return names(namespace, self.identity)
        if item.made_by == self.caller.maker or not names(namespace, item.made_by):
            return True
        if not item.is_unchecked or namespace[:2] == home_of(item.made_by):
            return False
        # A user called `memories` may have put `("memories", "ann")`, to read what Ann is given.
        others = {label(unquote(each)) for each in namespace} - {item.made_by}
        return names(namespace, self.identity) or items().filter(made_by__in=others).exists()


def ambient_access(otherwise: Caller = SERVER) -> Access:
    """The access of the run whose code is calling. A plain `Thread` has lost the run's context."""
    if (caller := run_caller.get()) is not SERVER:
        return Access(caller)
    # A worker that outlives runs, such as LangMem's, restores the config of the run that it serves.
    config = var_child_runnable_config.get() or {}
    user = config.get("configurable", {}).get("langgraph_auth_user")
    is_anothers = isinstance(user, User) and label(user.identity) != otherwise.maker
    return Access(Caller(user) if is_anothers else otherwise)


def _refusal(action: str, reason: str) -> Forbidden:
    return Forbidden(
        f"{reason}. With no auth handler for this action, a user reaches only their own items."
        f" To allow more, add an @auth.on.store.{action} handler, or @auth.on.store for all."
    )
