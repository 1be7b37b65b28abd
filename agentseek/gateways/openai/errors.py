"""Errors in the shape that OpenAI's clients read."""

import json
from typing import Any

from django.http import HttpResponse

from agentseek.core.encoding import dumps
from agentseek.core.errors import RequestError

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ChatError(RequestError):
    """An error with a `code` for programs, and the field that is at fault, if one is."""

    def __init__(self, status: int, code: str, detail: str, param: str | None = None) -> None:
        # The official clients repeat a call that got 409 or 5xx, and each repeat is a new run.
        super().__init__(detail, {"x-should-retry": "false"})
        self.status, self.code, self.param = status, code, param


def error_json(error: RequestError) -> dict[str, Any]:
    code, param = (error.code, error.param) if isinstance(error, ChatError) else (None, None)
    return _envelope(error.status, str(error), code, param)


def reshape(response: HttpResponse) -> None:
    """Rewrite a refusal that came from outside this package, such as `authenticate`'s."""
    if detail := json.loads(response.content).get("detail"):
        response.content = dumps(_envelope(response.status_code, detail, None, None))


def _envelope(status: int, message: str, code: str | None, param: str | None) -> dict[str, Any]:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
