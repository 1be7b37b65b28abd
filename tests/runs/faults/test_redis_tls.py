"""`rediss://`, with a real Redis and a certificate of its own."""

import subprocess

import pytest
import redis

from tests.support.services import eventually, free_port, program


@pytest.fixture
def tls_redis(tmp_path):
    """Its port, and the file of its certificate."""
    key, certificate, port = tmp_path / "key.pem", tmp_path / "certificate.pem", free_port()
    command = [program("openssl", "apt-get install openssl"), "req", "-x509", "-nodes"]
    command += ["-newkey", "rsa:2048", "-keyout", key, "-out", certificate, "-subj", "/CN=redis"]
    subprocess.run([*command, "-addext", "subjectAltName=IP:127.0.0.1"], capture_output=True)
    command = [program("redis-server", "apt-get install redis-server"), "--port", "0", "--save", ""]
    command += ["--bind", "127.0.0.1", "--tls-port", str(port), "--tls-auth-clients", "no"]
    command += ["--tls-cert-file", certificate, "--tls-key-file", key]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        assert any("Ready to accept" in line for line in server.stdout)
        yield port, certificate
        server.kill()


def test_the_certificate_is_verified_by_celery_and_by_channels(cluster, tls_redis):
    port, certificate = tls_redis
    url = f"rediss://127.0.0.1:{port}/1"
    project = cluster(REDIS_URL=url)
    watcher = redis.Redis.from_url(f"{url}?ssl_ca_certs={certificate}")

    project.serve().wait_for("CERTIFICATE_VERIFY_FAILED")
    # A connection is listed while its handshake is still going on.
    assert sum(client["cmd"] != "NULL" for client in watcher.client_list()) == 1

    project.environment["REDIS_URL"] = f"{url}?ssl_ca_certs={certificate}"
    project.serve()
    project.client().runs.create(None, "count", input={"steps": 1, "gate": -1})
    eventually(lambda: watcher.llen(project.environment["CELERY_QUEUE"]), 1)
    eventually(lambda: len(watcher.pubsub_channels()) > 0)
    project.worker()
    eventually(lambda: watcher.llen(project.environment["CELERY_QUEUE"]), 0)
