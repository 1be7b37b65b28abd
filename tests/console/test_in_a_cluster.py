"""The actions that start or stop a run, with Postgres, Redis and a Celery worker."""

import pytest

from tests.console import test_answers, test_other_pages, test_runs, test_threads
from tests.console.support import served_site

pytestmark = pytest.mark.processes


@pytest.fixture(scope="module")
def site(services_for, tmp_path_factory):
    yield from served_site(tmp_path_factory.mktemp("admin"), **services_for("cluster"))


@pytest.mark.parametrize(
    "check",
    [
        test_answers.test_of_several_operators_who_answer_at_once_one_wins,
        test_answers.test_a_thread_goes_on_from_a_breakpoint,
        test_runs.test_a_retry_goes_on_from_the_failed_step_once_as_the_same_user,
        test_runs.test_pending_runs_say_why_they_wait_and_are_cancelled,
        test_runs.test_a_bulk_cancel_starts_none_of_the_runs_that_wait,
        test_threads.test_a_fork_reruns_with_a_changed_state_and_keeps_the_earlier_branch,
        test_threads.test_a_copy_has_the_state_and_the_owner,
        test_threads.test_pruning_asks_first_and_keeps_the_newest_state,
        test_threads.test_deleting_shows_counts_and_removes_runs_and_checkpoints,
        test_other_pages.test_an_assistant_shows_its_graph_and_is_rolled_back,
        test_other_pages.test_a_cron_shows_why_its_stateless_run_failed_after_that_run_is_gone,
        test_other_pages.test_a_refused_webhook_is_delivered_by_a_retry,
    ],
)
def test_an_action_works_in_a_cluster(site, check):
    check(site)
