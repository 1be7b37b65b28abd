"""A comment is sealed for its run's customer, also when its request names none."""

import agentseek
from agentseek.core.db.sealed_fields import own_customer
from runs.feedback.models import Feedback
from runs.models import Run
from tests.encryption.support import MARKER, clinic, columns_with_marker
from tests.encryption.test_strict_handlers import A, handlers
from tests.gateways.support import says
from tests.runs.feedback.support import discard


def test_a_comment_through_a_url_or_from_a_judge_gets_the_runs_key(tmp_path, database):
    with clinic(tmp_path, database, handlers()) as server:
        parts = server.client(**A).runs.stream(
            None, "clinic", input=says("Hi"), feedback_keys=["k"]
        )
        [url] = [part.data["k"] for part in parts if part.event == "feedback"]
        run = Run.objects.get()
        agentseek.give_feedback(run, "k", comment=MARKER)
        discard(run.pk)

    with clinic(tmp_path, database, handlers()) as server:
        path = url[url.index("/feedback/") :]
        assert server.http().post(path, json={"comment": MARKER}).json()["comment"] == MARKER

        rows = [(own_customer(row), row.comment) for row in Feedback.objects.all()]
        assert own_customer(run) is not None
        assert rows == [(own_customer(run), MARKER)] * 2
        assert columns_with_marker() == set()
