"""Calling the project's `langgraph_sdk.Encryption` handlers, and holding them to their contract."""

import asyncio
import json
import logging
import threading
import traceback
from base64 import b64decode, b64encode, urlsafe_b64decode
from collections.abc import Callable, Collection, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from copy import deepcopy
from typing import Any, TypeVar

from starlette.authentication import UnauthenticatedUser

from agentseek.core.auth.refusals import refusals
from agentseek.core.compat.parts import NotInstalled
from agentseek.core.compat.sdk import ENCRYPTION, Encryption, EncryptionContext, handlers_of
from agentseek.core.config.file import Config
from agentseek.core.config.imports import import_object
from agentseek.core.encoding import jsonable
from agentseek.core.encryption.errors import HandlerFailed, HandlerRaised
from agentseek.core.encryption.keyring import pairs_in
from agentseek.core.errors import Invalid, RequestError

logger = logging.getLogger("agentseek.encryption")

T = TypeVar("T")

_KEY = "encryption.path"
_SECONDS = 10
_MAX_HEADER_LENGTH = 4096
# `ctx.model` for a data key, and the first name under which a JSON handler is offered it.
_DATA_KEY = "data_key"
# A JSON handler may encrypt only certain names, in certain fields. These are in the SDK's examples.
_USUAL_NAMES = ("api_key", "secret_token", "secret", "ssn", "email", "my.customer.org/email")
_OWN_PLACE = (_DATA_KEY, "key")
_USUAL_PLACES = (("thread", "metadata"), ("assistant", "context"), ("thread", "values"))


class Handlers:
    """The handlers get an event loop of their own, since an async client belongs to one loop."""

    def __init__(self, config: Config, sealed_names: Collection[str]) -> None:
        self._names_to_try = (_DATA_KEY, *sorted(sealed_names), *_USUAL_NAMES)
        try:
            ENCRYPTION.require()
        except NotInstalled as error:
            raise config.error(_KEY, error) from None
        path = config.encryption.path if config.encryption else ""
        encryption = import_object(config, _KEY, path)
        if not isinstance(encryption, Encryption):
            raise config.error(_KEY, f"{path} is not a langgraph_sdk.Encryption")
        self._given = handlers_of(encryption)
        for kind in ("blob", "json"):
            if (f"encrypt.{kind}" in self._given) != (f"decrypt.{kind}" in self._given):
                raise config.error(_KEY, f"{path} needs both encrypt.{kind} and decrypt.{kind}")
        if not self._given.keys() - {"context"}:
            raise config.error(_KEY, f"{path} has no handler that encrypts")
        # Which of the handlers guard new data keys.
        self.kind = "blob" if "encrypt.blob" in self._given else "json"
        self.reads_metadata = "encrypt.json" in self._given
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._run_loop, name="agentseek-keys", daemon=True).start()

    def _run_loop(self) -> None:
        # Leaving the block cancels the calls that are still going.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.get_loop().run_forever()

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """The coroutines of this class must be run through this method."""
        # A fresh context, so that the work takes nothing along from whoever asked first.
        return Context().run(asyncio.run_coroutine_threadsafe, work, self._loop)

    async def wrap(self, context: dict[str, Any], secret: bytes) -> bytes:
        text = b64encode(secret)
        if self.kind == "blob":
            about = _about(*_OWN_PLACE, context)
            wrapped = _as_bytes("encrypt.blob", await self._call("encrypt.blob", about, secret))
        else:
            place, name = await self._what_it_encrypts(context)
            encrypted = await self._encrypt_json(_about(*place, context), {name: text.decode()})
            wrapped = _as_stored(place, encrypted)
        if secret in wrapped or text in wrapped:
            raise HandlerFailed(f"The handler encrypt.{self.kind} left a data key readable.")
        return wrapped

    async def unwrap(
        self, kind: str, context: dict[str, Any], wrapped: bytes
    ) -> tuple[bytes, bytes | None]:
        """The key, and the handler's replacement for `wrapped`, if it has one."""
        name = f"decrypt.{kind}"
        if name not in self._given:
            raise HandlerFailed(f"A data key needs the handler {name}, which is gone.")
        place, given = (_OWN_PLACE, wrapped) if kind == "blob" else _from_stored(wrapped)
        result = await self._call(name, _about(*place, context), given)
        # An older SDK has no `DecryptResult`.
        plain, newer = getattr(result, "plaintext", result), getattr(result, "replacement", None)
        if kind == "blob":
            return _as_bytes(name, plain), newer and _as_bytes(name, newer)
        try:
            [text] = plain.values()
            return b64decode(text), newer and _as_stored(place, newer)
        except (AttributeError, TypeError, ValueError):
            raise HandlerFailed(f"The handler {name} did not return what was encrypted.") from None

    async def secret_names(
        self, model: str, context: dict[str, Any], metadata: dict[str, Any]
    ) -> set[str]:
        """The keys of the metadata, at any depth, whose values the JSON handler encrypts."""
        about = _about(model, "metadata", context)
        names = await self._changed_names(about, metadata)
        # A handler sees one level, and LangChain's server calls it for the inner ones too.
        kept = [value for name, value in metadata.items() if name not in names]
        inner = {name: value for name, value in pairs_in(kept) if value is not None}
        return names | await self._changed_names(about, inner) if inner else names

    async def context_of(self, user: Any, header: str | None) -> dict[str, Any]:
        """From the `X-Encryption-Context` header, and then from the project's handler."""
        context = _parse_header(header) if header else {}
        if "context" in self._given:
            user = user or UnauthenticatedUser()
            context = await self._call("context", user, _about(None, None, context))
        if not isinstance(context, dict):
            raise HandlerFailed("The encryption handler `context` must return a dict.")
        return jsonable(context)

    async def _what_it_encrypts(self, context: dict[str, Any]) -> tuple[tuple[str, str], str]:
        """A model, a field and a name under which the JSON handler will take a data key."""
        failure: HandlerFailed | None = None
        for place in (_OWN_PLACE, *_USUAL_PLACES):
            try:
                offered = dict.fromkeys(self._names_to_try, "a sample")
                if names := await self._changed_names(_about(*place, context), offered):
                    return place, next(name for name in offered if name in names)
            except HandlerRaised as error:
                failure = error
        raise failure or HandlerFailed(
            "The handler encrypt.json left a data key readable, under each name that was tried. Put"
            " a name that it encrypts in LANGGRAPH_AES_JSON_KEYS, or add blob handlers."
        )

    async def _changed_names(self, about: Any, data: dict[str, Any]) -> set[str]:
        encrypted = await self._encrypt_json(about, data)
        return {name for name, value in data.items() if encrypted[name] != value}

    async def _encrypt_json(self, about: Any, data: dict[str, Any]) -> dict[str, Any]:
        encrypted = await self._call("encrypt.json", about, deepcopy(data))
        if not isinstance(encrypted, dict) or encrypted.keys() != data.keys():
            raise HandlerFailed("The handler encrypt.json must keep the keys that it is given.")
        return encrypted

    async def _call(self, name: str, *arguments: Any) -> Any:
        handler: Callable[..., Any] = self._given[name]
        try:
            async with asyncio.timeout(_SECONDS):
                if name != "context":
                    return await handler(*arguments)
                with refusals(assertion_status=403):
                    return await handler(*arguments)
        except (Exception, asyncio.CancelledError, SystemExit) as error:
            if name == "context" and isinstance(error, RequestError):
                raise
            # Without the message, which may quote a key or what was to be encrypted.
            kind, where = type(error).__name__, "".join(traceback.format_tb(error.__traceback__))
            is_timeout = isinstance(error, TimeoutError)
            # A handler that knows only its customers is right to refuse the empty context.
            is_refusal = name.startswith("encrypt") and not (is_timeout or arguments[0].metadata)
            level = logging.DEBUG if is_refusal else logging.ERROR
            logger.log(level, "The encryption handler %s raised %s:\n%s", name, kind, where)
            failure = HandlerFailed if is_timeout else HandlerRaised
            raise failure(f"The encryption handler {name} failed with {kind}.") from None


def _about(model: str | None, field: str | None, context: dict[str, Any]) -> Any:
    return EncryptionContext(model=model, field=field, metadata=deepcopy(context))


def _as_stored(place: tuple[str, str], encrypted: dict[str, Any]) -> bytes:
    return json.dumps(encrypted if place == _OWN_PLACE else [*place, encrypted]).encode()


def _from_stored(wrapped: bytes) -> tuple[tuple[str, str], Any]:
    stored = json.loads(wrapped)
    return (_OWN_PLACE, stored) if isinstance(stored, dict) else ((stored[0], stored[1]), stored[2])


def _as_bytes(name: str, returned: Any) -> bytes:
    if not isinstance(returned, bytes | bytearray | memoryview):
        raise HandlerFailed(f"The handler {name} must return bytes.")
    return bytes(returned)


def _parse_header(header: str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        is_json = header.lstrip().startswith("{")
        text = header.encode("latin-1") if is_json else urlsafe_b64decode(f"{header}==")
        if len(header) <= _MAX_HEADER_LENGTH and isinstance(context := json.loads(text), dict):
            return context
    raise Invalid(
        "X-Encryption-Context must be a JSON object, as it is or in base64, of at most"
        f" {_MAX_HEADER_LENGTH} characters."
    )
