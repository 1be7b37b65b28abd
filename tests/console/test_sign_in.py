"""Wrong passwords at the stand-alone admin. The tests' own address is that of a trusted proxy."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from io import StringIO

import httpx
import pytest
from django.contrib.auth.models import User
from django.core.management import CommandError, call_command
from django.db.models import F
from django.test import override_settings
from playwright.sync_api import expect

from agentseek.console.sign_in import browsers
from agentseek.core.auth.sign_in_limits import SignInAttempts
from tests.support.browser import chromium
from tests.support.in_process import InProcess

PASSWORD, LOGIN = "correct horse", "/admin/login/"
SIGNED_IN, WRONG, REFUSED = 302, 200, 429
QUICK_HASHES = {"PASSWORD_HASHERS": ["django.contrib.auth.hashers.MD5PasswordHasher"]}


@pytest.fixture(scope="module")
def served(database, services_for, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sign-in")
    with InProcess(folder, "scheduled", **services_for(database)) as served:
        yield served.start()


@pytest.fixture
def site(served):
    with override_settings(**QUICK_HASHES):
        for name in ("root", "other"):
            User.objects.create_superuser(name, password=PASSWORD)
        yield served
    User.objects.all().delete()
    SignInAttempts.objects.all().delete()


def post(browser, path, address=None, **fields):
    browser.cookies.set("csrftoken", token := "t" * 32, "127.0.0.1")
    headers = {"X-Forwarded-For": address} if address else {}
    return browser.post(path, data={"csrfmiddlewaretoken": token} | fields, headers=headers)


def attempt(browser, password="wrong", username="root", address=None, path=LOGIN):
    return post(browser, path, address, username=username, password=password).status_code


def use_up_the_account(site):
    stranger = site.http()
    return [attempt(stranger, address=f"192.0.2.{number}") for number in range(22)]


def known_browser(site, username="root"):
    browser = site.http()
    assert attempt(browser, PASSWORD, username) == SIGNED_IN
    assert post(browser, "/admin/logout/").status_code == 200
    return browser


def let_pass(minutes):
    SignInAttempts.objects.update(clears_at=F("clears_at") - timedelta(minutes=minutes))


@pytest.mark.parametrize("username", ["root", "nobody"])
def test_an_address_gets_five_tries_at_an_account_and_then_one_in_three_minutes(site, username):
    stranger = site.http()
    spellings = [
        username,
        f" {username} ",
        username.replace("o", "\N{FULLWIDTH LATIN SMALL LETTER O}"),
    ]

    assert [attempt(stranger, username=x) for x in spellings * 2] == [WRONG] * 5 + [REFUSED]
    refusal = post(stranger, LOGIN, username=username, password=PASSWORD)
    assert refusal.status_code == REFUSED
    assert 0 < int(refusal.headers["Retry-After"]) <= 180
    let_pass(minutes=3)
    assert [attempt(stranger, username=username) for _ in range(2)] == [WRONG, REFUSED]


def test_one_guesser_keeps_no_other_address_out(site):
    stranger = site.http()
    # One IPv6 network, and a forged address before the one that the proxy added.
    forged = [f"192.0.2.{number}, 2001:db8::{number}" for number in range(30)]

    assert [attempt(stranger, address=x) for x in forged].count(WRONG) == 5
    assert attempt(site.http(), PASSWORD, address="198.51.100.1") == SIGNED_IN


def test_one_address_cannot_try_a_password_on_every_name(site):
    stranger = site.http()

    assert [attempt(stranger, username=f"u{n}") for n in range(22)] == [WRONG] * 20 + [REFUSED] * 2


def test_guesses_from_many_addresses_are_slowed_and_a_known_browser_still_gets_in(site):
    own, colleagues = known_browser(site), known_browser(site, "other")

    assert use_up_the_account(site) == [WRONG] * 20 + [REFUSED] * 2

    assert attempt(colleagues, PASSWORD) == attempt(site.http(), PASSWORD) == REFUSED
    assert attempt(own, PASSWORD, address="192.0.2.1") == SIGNED_IN


def test_a_known_browser_is_limited_too_and_right_passwords_do_not_count(site):
    browser = known_browser(site)

    assert {attempt(browser, PASSWORD) for _ in range(12)} == {SIGNED_IN}
    assert [attempt(browser) for _ in range(11)] == [WRONG] * 10 + [REFUSED]


def test_a_new_password_keeps_only_the_browser_that_set_it_known(site):
    thief, own = known_browser(site), site.http()
    attempt(own, PASSWORD)
    new = dict.fromkeys(("new_password1", "new_password2"), "battery staple")
    changed = post(own, "/admin/password_change/", old_password=PASSWORD, **new)
    assert changed.status_code == 302
    post(own, "/admin/logout/")
    use_up_the_account(site)

    assert (attempt(thief), attempt(own, "battery staple")) == (REFUSED, SIGNED_IN)


def test_a_link_from_the_server_lets_a_new_browser_in_for_an_hour(site, monkeypatch):
    use_up_the_account(site)
    call_command("signinlink", "root", stdout=(printed := StringIO()))
    link = printed.getvalue().split()[-1]

    assert attempt(site.http(), PASSWORD, path=f"{link}x") == REFUSED
    assert attempt(site.http(), path=link) == WRONG
    assert attempt(site.http(), PASSWORD, path=link) == SIGNED_IN
    monkeypatch.setattr(browsers, "_LINK_LIFETIME", timedelta(0))
    assert attempt(site.http(), PASSWORD, path=link) == REFUSED
    with pytest.raises(CommandError, match="No active staff user is named 'nobody'"):
        call_command("signinlink", "nobody")


def test_each_try_is_logged_with_nothing_that_a_stranger_wrote(site):
    before, stranger = len(site.logs()), site.http()

    attempt(stranger, username="hunter2\nERROR forged", address="fe80::1%hunter2")
    attempt(stranger, "hunter2", address="hunter2")
    for _ in range(6):
        attempt(stranger, address="192.0.2.7")
    attempt(stranger, PASSWORD)

    log = site.logs()[before:]
    assert list(dict.fromkeys(re.findall("Sign-in (.*)", log))) == [
        "failed for an unknown user from fe80::1",
        "failed for 'root' from an unknown address",
        "failed for 'root' from 192.0.2.7",
        "refused for 'root' from 192.0.2.7: too many wrong passwords",
        "succeeded for 'root' from 127.0.0.1",
    ]
    assert "hunter2" not in log + str(list(SignInAttempts.objects.values()))


def test_refused_tries_add_no_rows_and_old_rows_are_swept(site):
    use_up_the_account(site)
    assert SignInAttempts.objects.count() == 1 + 2 * 20

    let_pass(minutes=20)
    attempt(site.http())

    assert SignInAttempts.objects.count() == 3


@pytest.mark.processes
def test_guesses_at_the_same_time_in_two_processes_do_not_slip_past(site):
    own = site.url, site.port
    other = site.serve()
    site.url, site.port = own

    def guess(url):
        with httpx.Client(base_url=url, timeout=120, verify=False) as stranger:
            return attempt(stranger)

    with ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(guess, [site.url, other.url] * 8))
    other.stop()

    assert sorted(answers) == [WRONG] * 5 + [REFUSED] * 11


@pytest.mark.processes
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_browser_is_told_how_long_to_wait_and_is_known_after_it_has_signed_in(site):
    def sign_in():
        page.get_by_label("Username").fill("root")
        page.get_by_label("Password").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()

    use_up_the_account(site)
    link = browsers.link_for(User.objects.get(username="root"))
    with chromium() as browser:
        page = browser.new_page()
        page.goto(site.url + LOGIN)
        sign_in()
        expect(page.locator(".errornote")).to_contain_text("Try again in 1 minute,")

        page.goto(site.url + link)
        sign_in()
        page.get_by_role("button", name="Log out").click()
        page.get_by_role("link", name="Log in again").click()
        sign_in()

        expect(page.get_by_role("heading", name="Overview")).to_be_visible(timeout=60_000)
        browser.close()
