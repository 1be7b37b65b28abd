"""The signed-in user, as auth handlers and graphs see it."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from agentseek.core.encoding import Public, jsonable

if TYPE_CHECKING:
    from django.contrib.auth.base_user import AbstractBaseUser

_STANDARD = ("identity", "display_name", "is_authenticated", "permissions")


class User(Public):
    """Whatever `authenticate` returned, readable by attribute and by key.

    The fields may hold tokens, so JSON and logs show only the identity.
    """

    __slots__ = ("_fields",)

    def __init__(self, fields: Mapping[str, Any]) -> None:
        defaults = {"display_name": fields["identity"], "is_authenticated": True, "permissions": []}
        self._fields = {**defaults, **fields}

    @classmethod
    def of(cls, returned: Any) -> "User":
        fields = _fields_of(returned)
        if fields.get("identity") in (None, ""):
            raise TypeError("The `authenticate` handler must return a user that has an identity.")
        return cls({**fields, "identity": str(fields["identity"])})

    @property
    def identity(self) -> str:
        return self._fields["identity"]

    @property
    def display_name(self) -> str:
        return self._fields["display_name"]

    @property
    def is_authenticated(self) -> bool:
        return self._fields["is_authenticated"]

    @property
    def permissions(self) -> list[str]:
        return list(self._fields["permissions"] or ())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self._fields:
            raise AttributeError(f"The user has no {name!r}")
        return self._fields[name]

    def __getitem__(self, key: str) -> Any:
        return self._fields[key]

    def __contains__(self, key: object) -> bool:
        return key in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __repr__(self) -> str:
        return f"User({self.identity!r})"

    def get(self, key: str, default: Any = None) -> Any:
        return self._fields.get(key, default)

    def keys(self) -> list[str]:
        return list(self._fields)

    def items(self) -> list[tuple[str, Any]]:
        return list(self._fields.items())

    def public(self) -> dict[str, str]:
        return {"identity": self.identity}

    def stored(self) -> dict[str, Any]:
        """Every field as JSON, for a private column. `User(stored)` rebuilds it."""
        return jsonable(self._fields)


def as_user(account: "AbstractBaseUser") -> User:
    """A Django user as handlers and graphs see it. Its identity is the primary key, as text."""
    flags: dict[str, Any] = {x: getattr(account, x, False) for x in ("is_staff", "is_superuser")}
    granted: set[str] = getattr(account, "get_all_permissions", set)()
    names = {"identity": str(account.pk), "display_name": account.get_username()}
    return User(names | flags | {"permissions": sorted(granted)})


def _fields_of(returned: Any) -> dict[str, Any]:
    if isinstance(returned, str):
        return {"identity": returned}
    if isinstance(returned, Mapping | User):
        return dict(returned.items())
    if isinstance(returned, BaseModel):
        fields = dict(returned)
    elif dataclasses.is_dataclass(returned):
        fields = {f.name: getattr(returned, f.name) for f in dataclasses.fields(returned)}
    else:
        attributes = getattr(returned, "__dict__", {}).items()
        fields = {name: value for name, value in attributes if not name.startswith("_")}
    return fields | {name: getattr(returned, name) for name in _STANDARD if hasattr(returned, name)}
