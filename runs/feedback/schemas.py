import json
from datetime import datetime
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from agentseek.core.http.schemas import Body, GraphDict, GraphValue, Name, check_storable

# The key of a thumb, whose score is 1 for up and 0 for down.
THUMBS = "thumbs"
# The fields of LangSmith's feedback that are kept as they came, and counted nowhere.
DETAILS = ("value", "correction", "metadata")
_MOST_DETAILS = 20_000
_LARGEST_SCORE = 10**9


def _as_number(given: Any) -> Any:
    return int(given) if isinstance(given, bool) else given


def _check_printable(key: str) -> str:
    if not key.isprintable() or key != key.strip():
        raise ValueError("a key is printable text, with no space around it")
    return key


Key = Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_check_printable)]
Comment = Annotated[str, Field(max_length=10_000), AfterValidator(check_storable)]
Score = Annotated[
    float,
    Field(strict=True, allow_inf_nan=False, ge=-_LARGEST_SCORE, le=_LARGEST_SCORE),
    BeforeValidator(_as_number, json_schema_input_type=float | bool),
]


class Rating(Body):
    """Feedback without its key, which a token gives."""

    score: Score | None = None
    comment: Comment = ""
    message_id: Name = Field("", description="Without it, the feedback is about the whole run")
    value: GraphValue = None
    correction: GraphValue = None
    metadata: GraphDict | None = None

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if self.score is None and not self.comment and not self.details.keys() - {"metadata"}:
            raise ValueError("feedback needs a score, a comment, a value or a correction")
        if len(json.dumps(self.details, ensure_ascii=False, allow_nan=False)) > _MOST_DETAILS:
            raise ValueError(f"{', '.join(DETAILS)} may have {_MOST_DETAILS:,} characters in all")
        return self

    @property
    def details(self) -> dict[str, Any]:
        return {name: x for name in DETAILS if (x := getattr(self, name)) is not None}


class FeedbackIn(Rating):
    key: Key


class MessageFeedbackIn(FeedbackIn):
    message_id: Name = Field(min_length=1)


class Place(Body):
    """Which of one giver's feedback on a run is meant."""

    key: Key
    message_id: Name = ""


class FeedbackKeys(Body):
    feedback_keys: list[Key]


class FeedbackOut(BaseModel):
    feedback_id: UUID
    run_id: UUID
    key: str
    score: float | None
    comment: str | None
    message_id: str | None
    value: Any
    correction: Any
    metadata: dict[str, Any] | None
    source: Literal["user", "judge"]
    is_own: bool = Field(description="Whether the caller gave it, and so can withdraw it")
    created_at: datetime
