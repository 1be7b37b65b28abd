"""One user can neither watch nor command another's thread."""

from uuid import uuid4

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus

from tests.gateways.thread_protocol.support import Conversation, data, statuses, until


def refuses_socket(thread):
    with pytest.raises(InvalidStatus) as refusal, thread.socket():
        pass
    return refusal.value.response.status_code == 403


def test_a_stranger_to_the_server_is_refused(thread):
    nobody = thread.seen_by("")

    for route in ("commands", "stream/events"):
        assert nobody.http.post(f"{thread.path}/{route}", json={}).status_code == 401
    assert refuses_socket(nobody)


def test_another_user_can_neither_watch_nor_command(thread):
    thread.start("asks")
    [asked] = data(thread.watch("input"), "input.requested")
    bob = thread.seen_by("bob")

    with pytest.raises(httpx.HTTPStatusError, match="404"):
        bob.watch("values")
    assert refuses_socket(bob)
    assert bob.command("run.start", assistant_id="steps", input={})["type"] == "error"
    reply = bob.command("input.respond", interrupt_id=asked["interrupt_id"], response="yes")
    assert reply["error"] == "no_such_run"
    assert len(thread.http.get(f"{thread.path}/runs").json()) == 1


def test_a_handlers_refusal_is_permission_denied(thread):
    reply = thread.seen_by("reader").command("run.start", assistant_id="steps", input={})

    assert reply["error"] == "permission_denied"


def test_waiting_on_an_id_shows_nothing_of_a_thread_that_another_user_then_creates(thread):
    bob = thread.seen_by("bob")
    with bob.stream("values") as events, bob.socket() as socket:
        socket.command("subscription.subscribe", channels=["lifecycle", "values"])

        thread.join(thread.start("steps"))

        assert [event["type"] for event in events] == ["error"]
        assert socket.receive()["type"] == "error"
        with pytest.raises(ConnectionClosedError, match="4404"):
            socket.receive()


def test_a_stream_ends_when_its_thread_is_deleted_and_made_again_by_another_user(thread):
    thread.start("waits", {"mood": "hurried"})
    with thread.stream("values") as events:
        until(events)

        thread.http.delete(thread.path).raise_for_status()
        bob = thread.seen_by("bob")
        bob.join(bob.start("nested"))

        assert [event["type"] for event in events] == ["error"]


def test_a_stream_ends_at_the_first_run_after_the_thread_was_given_away(thread):
    thread.start("steps")
    with thread.stream("values") as events:
        assert statuses(until(events))[-1] == "completed"

        thread.http.patch(thread.path, json={"metadata": {"give_to": "bob"}}).raise_for_status()
        bob = thread.seen_by("bob")
        bob.join(bob.start("steps"))

        assert [event["type"] for event in events] == ["error"]


def test_a_socket_takes_no_more_commands_once_its_user_is_revoked(thread):
    name = uuid4().hex
    with thread.seen_by(name).socket() as socket:
        (thread.deployment.folder / f"revoked-{name}").touch()

        reply = socket.command("run.start", assistant_id="steps", input={})

    assert reply["error"] == "permission_denied"


@pytest.mark.parametrize("switch", ["disable_runs", "disable_threads"])
@pytest.mark.slow
def test_the_protocol_goes_with_runs_and_with_threads(serve, switch):
    thread = Conversation(serve("protocol", {"http": {switch: True}}))

    assert thread.http.post(f"{thread.path}/commands", json={}).status_code == 404
    assert refuses_socket(thread)
