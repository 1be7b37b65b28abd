"""The policy and one call. Only the last tests connect, and only to their own receiver."""

from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from agentseek.core.auth.access import SERVER
from agentseek.core.config.file import parse_config
from agentseek.core.errors import ConfigError, Invalid
from runs.webhooks import sender as sending
from runs.webhooks.policy import Policy
from runs.webhooks.sender import Sender
from tests.runs.webhooks.receiver import Receiver, tls_for

PUBLIC, OTHER_PUBLIC = "93.184.215.14", "2606:2800:21f:cb07:6820:80da:af6b:8b2c"
LOCAL = {"disable_loopback": False, "require_https": False}
INNER = {
    "loopback": ["127.0.0.1", "127.9.9.9", "::1", "::ffff:127.0.0.1"],
    "private": [
        *("10.0.0.5", "172.16.0.1", "192.168.1.1", "100.64.0.1", "fd00::1", "fec0::1"),
        *("::ffff:10.0.0.5", "64:ff9b::a00:5", "2002:a00:5::"),
    ],
    "link-local": ["169.254.7.7", "fe80::1", "::ffff:169.254.7.7"],
    "not that of a host": ["0.0.0.0", "::", "224.0.0.1", "255.255.255.255", "::10.0.0.5"],
}


def config(**webhooks):
    return parse_config({"graphs": {"g": "./g.py:g"}, "webhooks": webhooks}, Path("langgraph.json"))


def resolver(*answers):
    """Gives each list of addresses in turn, and the last from then on."""
    remaining = list(answers)

    async def resolve(host, port):
        return remaining.pop(0) if len(remaining) > 1 else remaining[0]

    return resolve


class Nowhere(httpx.AsyncBaseTransport):
    """Records requests, and connects to nothing."""

    def __init__(self, unreachable=None):
        self.requests, self._unreachable = [], unreachable

    async def handle_async_request(self, request):
        self.requests.append(request)
        if request.url.host == self._unreachable:
            raise httpx.ConnectError("unreachable")
        return httpx.Response(200)


async def post(sender, url="https://hooks.test/x"):
    return await sender.post(url, b"{}", "call-1", SERVER)


@pytest.mark.parametrize(("kind", "address"), [(k, x) for k, some in INNER.items() for x in some])
async def test_an_inner_address_is_refused_whether_written_or_resolved_to(kind, address):
    network = Nowhere()
    sender = Sender(config(), None, resolver([PUBLIC, address]), network)

    with pytest.raises(Invalid, match=kind):
        Policy(config()).check(str(httpx.URL(scheme="https", host=address)))
    with pytest.raises(Invalid, match=kind):
        await post(sender)
    assert network.requests == []


@pytest.mark.parametrize(
    ("url", "rules", "cause"),
    [
        *((f"http://{x}/", None, "loopback") for x in ("LOCALHOST.", "a.localhost", "127.1")),
        *((f"http://{x}/", None, "loopback") for x in ("2130706433", "0x7f000001", "a.test@127.1")),
        *((x, None, "expected an http") for x in ("ftp://a.test", "hook", "//a.test", "http://")),
        *((x, None, "expected an http") for x in ("http://a.test:99999", "http://a.test/\r\nX: 1")),
        ("http://xn--/", None, "expected an http"),
        ("/hook", None, "disable_loopback"),
        ("/hook", LOCAL, "http.app"),
        ("http://a.test", {}, "require_https"),
        ("https://a.test/" + "x" * 20, {"max_url_length": 30}, "max_url_length"),
        ("https://a.test", {"allowed_ports": [8443]}, "allowed_ports"),
        ("https://a.test", {"allowed_domains": []}, "allowed_domains"),
        ("https://a.test", {"allowed_domains": ["*.a.test"]}, "allowed_domains"),
        ("https://nota.test", {"allowed_domains": ["*.a.test", "a.test"]}, "allowed_domains"),
        ("https://a.test@b.test", {"allowed_domains": ["a.test"]}, "allowed_domains"),
        ("http://10.0.0.5", LOCAL, "private"),
        ("https://169.254.7.7", {"allowed_domains": ["169.254.7.7"]}, "link-local"),
    ],
)
def test_a_url_against_the_policy_is_refused_with_the_cause(url, rules, cause):
    with pytest.raises(Invalid, match=cause):
        Policy(config(url=rules)).check(url)


@pytest.mark.parametrize(
    ("url", "rules"),
    [
        ("http://a.test:8080/x?y=1", None),
        ("https://A.test.", {"allowed_domains": ["a.TEST"], "allowed_ports": [443]}),
        ("https://x.y.a.test", {"allowed_domains": ["*.a.test"]}),
        ("https://bücher.test", {"allowed_domains": ["bücher.test"]}),
        ("http://localhost:8000", LOCAL),
    ],
)
def test_a_url_within_the_policy_is_accepted(url, rules):
    assert Policy(config(url=rules)).check(url) == url


async def test_a_private_address_is_reached_only_under_a_name_that_is_listed_in_full():
    network, rules = Nowhere(), {"allowed_domains": ["billing", "*.test"]}
    sender = Sender(config(url=rules), None, resolver(["10.0.0.5"]), network)

    assert await post(sender, "https://billing/x") == 200
    with pytest.raises(Invalid, match="private"):
        await post(sender, "https://hooks.test/x")
    assert len(network.requests) == 1


async def test_the_call_goes_to_the_address_that_was_checked_and_each_call_checks_again():
    network = Nowhere()
    sender = Sender(config(), None, resolver([PUBLIC], ["10.0.0.5"]), network)

    await post(sender, "https://ann:p%40ss@hooks.test:8443/x?y=1")
    with pytest.raises(Invalid, match="private"):
        await post(sender)

    [request] = network.requests
    assert request.url == f"https://{PUBLIC}:8443/x?y=1"
    assert request.headers["Host"] == "hooks.test:8443"
    assert request.headers["Authorization"] == "Basic YW5uOnBAc3M="


async def test_the_next_address_is_tried_when_one_is_unreachable():
    network = Nowhere(unreachable=OTHER_PUBLIC)

    assert await post(Sender(config(), None, resolver([OTHER_PUBLIC, PUBLIC]), network)) == 200
    assert [request.url.host for request in network.requests] == [OTHER_PUBLIC, PUBLIC]


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("X-Key", "${{ env.LG_WEBHOOK_UNSET }}", "LG_WEBHOOK_UNSET is not set"),
        ("X-Key", "${{ env.PATH }}", "does not start with LG_WEBHOOK_"),
        ("X-Key", "${{ secrets.KEY }}", "must have the form"),
        ("X-Key", "${{ env.LG_WEBHOOK_LINES }}", "one line"),
        ("X Key", "a", "not a header"),
        ("Host", "a", "not a header"),
    ],
)
def test_a_header_that_cannot_be_sent_is_a_config_error(monkeypatch, name, value, cause):
    monkeypatch.setenv("LG_WEBHOOK_LINES", "hunter2\nX: 1")

    with pytest.raises(ConfigError, match=f"webhooks.headers.{name}: .*{cause}") as raised:
        Sender(config(headers={name: value}), None)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("domains", [None, [], ["*"], ["*."], ["*.com"], ["hooks.test", "*.ORG."]])
def test_headers_need_a_list_that_strangers_cannot_join(domains):
    with pytest.raises(ConfigError, match=r"webhooks\.url\.allowed_domains: .*webhooks\.headers"):
        Sender(config(headers={"X-Key": "a"}, url={"allowed_domains": domains}), None)


async def test_headers_reach_the_allowed_domains_and_nothing_else():
    network, inside = Nowhere(), Nowhere()
    rules = {"allowed_domains": ["*.hooks.test", "*.215.14"], "disable_loopback": False}
    given = {"webhooks": {"headers": {"X-Key": "a"}, "url": rules}, "http": {"app": "./a.py:app"}}
    parsed = parse_config({"graphs": {"g": "./g.py:g"}} | given, Path("langgraph.json"))
    loopback = SimpleNamespace(transport=lambda caller: inside)
    sender = Sender(parsed, loopback, resolver([PUBLIC]), network)

    for host in ("myhooks.test", "a.hooks.test.other.test", "a.hooks.test@other.test", PUBLIC):
        with pytest.raises(Invalid, match="allowed_domains"):
            await post(sender, f"https://{host}/x")
    await post(sender, "https://a.hooks.test/x")
    await post(sender, "/echo")

    assert [x.headers.get("X-Key") for x in network.requests + inside.requests] == ["a", None]


async def test_neither_a_redirect_nor_a_proxy_is_followed(receiver, monkeypatch):
    receiver.statuses = [307]
    with Receiver() as proxy:
        for name in ("http_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.port}")
        monkeypatch.setenv("no_proxy", "")

        assert await post(Sender(config(url=LOCAL), None), receiver.url) == 307
        assert (receiver.count(), proxy.count()) == (1, 0)


async def test_an_endless_answer_is_not_read_to_its_end(receiver, monkeypatch):
    monkeypatch.setattr(sending, "_REPLY_SECONDS", None)

    assert (
        await post(Sender(config(url=LOCAL), None), receiver.url.replace("hook", "endless")) == 200
    )


async def test_a_silent_receiver_times_out(receiver, monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.1)
    receiver.is_awake.clear()

    with pytest.raises(TimeoutError):
        await post(Sender(config(url=LOCAL), None), receiver.url)


async def test_tls_verifies_the_name_and_not_the_address(tmp_path, monkeypatch):
    tls = tls_for("hooks.test", file := tmp_path / "hooks.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    sender = Sender(config(url=LOCAL), None, resolver(["127.0.0.1"]))

    with Receiver(tls) as receiver:
        assert await post(sender, f"https://hooks.test:{receiver.port}/") == 200
        with pytest.raises(httpx.ConnectError, match="mismatch"):
            await post(sender, f"https://other.test:{receiver.port}/")
        assert receiver.count() == 1
