"""An operator's thumbs on the replies of their conversation."""

from asgiref.sync import async_to_sync
from django.http import QueryDict

from agentseek.console.approvals.questions import typed_text
from agentseek.console.playground.session import Session
from agentseek.console.shared.markup import short
from agentseek.core.errors import Conflict
from agentseek.core.http.schemas import validated
from runs.feedback import giving
from runs.feedback.authors import run_that_wrote
from runs.feedback.models import Feedback, FeedbackQuerySet, Giver
from runs.feedback.schemas import THUMBS, MessageFeedbackIn, Place


def by_message(session: Session) -> dict[str, Feedback]:
    return {row.message_id: row for row in _own(session).oldest_first()}


def version(session: Session) -> str:
    return _own(session).version()


def press(session: Session, form: QueryDict) -> str:
    if "undo" in form:
        given = _earlier(session, form)
        place = Place(key=THUMBS, message_id=given.message_id)
        giving.withdraw(given.rated_run_id, given.giver, place)
        return f"Took back a thumb on run {short(given.rated_run_id)}."
    score = {"0": 0, "1": 1}.get(form.get("score", ""))
    fields = {"key": THUMBS, "score": score, "message_id": form.get("message_id")}
    rating = validated(MessageFeedbackIn, fields)
    thread = session.begun_thread()
    run_id = async_to_sync(run_that_wrote)(session.caller, thread, rating.message_id)
    giving.give(run_id, Giver.of(session.caller), THUMBS, rating)
    return f"Gave run {short(run_id)} a thumb {'up' if score else 'down'}."


def comment(session: Session, form: QueryDict) -> str:
    given = _earlier(session, form)
    fields = {"key": THUMBS, "score": given.score, "message_id": given.message_id}
    rating = validated(MessageFeedbackIn, fields | {"comment": typed_text(form, "comment")})
    giving.give(given.rated_run_id, given.giver, THUMBS, rating)
    return f"Commented on run {short(given.rated_run_id)}."


def _earlier(session: Session, form: QueryDict) -> Feedback:
    place = validated(Place, {"key": THUMBS, "message_id": form.get("message_id")})
    if given := _own(session).filter(message_id=place.message_id).oldest_first().last():
        return given
    raise Conflict("That message has no thumb of yours any more.")


def _own(session: Session) -> FeedbackQuerySet:
    own = Feedback.objects.of_thread(session.thread_id).given_by(Giver.of(session.caller))
    return own.filter(key=THUMBS)
