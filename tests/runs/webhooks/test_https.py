"""From a run's end to a receiver that speaks TLS."""

from runs.webhooks.models import Delivery
from tests.runs.webhooks.receiver import Receiver, tls_for
from tests.support.services import eventually


def test_a_run_is_reported_over_https_only_to_a_receiver_that_is_trusted(serve, tmp_path):
    trusted, unknown = (tls_for("localhost", tmp_path / name) for name in ("trusted", "unknown"))
    config = {"webhooks": {"url": {"disable_loopback": False, "require_https": True}}}
    client = serve("scheduled", config, SSL_CERT_FILE=tmp_path / "trusted").client()

    with Receiver(trusted) as receiver, Receiver(unknown) as impostor:
        for one in (receiver, impostor):
            url = f"https://localhost:{one.port}/hook"
            client.runs.wait(None, "notes", input={"log": []}, webhook=url)
        eventually(Delivery.objects.filter(status="delivered").count, 1)
        eventually(Delivery.objects.filter(last_error__contains="CERTIFICATE_VERIFY").count, 1)

    [call] = receiver.calls
    assert (call.body["status"], call.body["values"]["log"]) == ("success", ["noted"])
    assert impostor.calls == []
