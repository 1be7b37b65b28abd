"""The key `agentseek.webhook`: one webhook for all the project's runs."""

from typing import Any, Literal

from pydantic import BaseModel, Field, model_validator

SECRET_VARIABLE = "AGENTSEEK_WEBHOOK_SECRET"
# Why a secret is refused in `langgraph.json`.
KEEP_SECRET_OUT = f"keep the secret out of this file. Set {SECRET_VARIABLE} in the environment"

EndingKind = Literal["paused", "failed", "ended"]


class ProjectWebhook(BaseModel, extra="forbid", strict=True):
    url: str
    endings: list[EndingKind] = Field(default=["paused", "failed", "ended"], min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _refuse_a_secret(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError('expected an object with a "url"')
        if given.keys() & {"secret", "secrets"}:
            raise ValueError(KEEP_SECRET_OUT)
        return given
