"""A webhook receiver on a free loopback port."""

import json
import ssl
import threading
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey


def tls_for(host, file):
    """A receiver's TLS context. Its self-signed certificate is written to `file`."""
    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    file.write_bytes(builder.sign(key, None).public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(file)
    return tls


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` and then with 200, but only while `is_awake` is set."""

    request_queue_size = 64

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}/hook"
        self.calls, self.statuses, self.is_awake = [], [], threading.Event()
        self.is_awake.set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.is_awake.set()
        self.shutdown()
        self.server_close()

    def count(self):
        return len(self.calls)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        call = SimpleNamespace(path=self.path, headers=self.headers, raw=raw, body=json.loads(raw))
        self.server.calls.append(call)
        self.server.is_awake.wait()
        with suppress(ConnectionError):
            self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            while self.path == "/endless":
                self.wfile.write(b"x" * 4096)

    def log_message(self, *_):
        pass
