"""Keys in the admin, which an operator reaches from another machine with no key."""

import pytest
from django.contrib.auth.models import Permission, User
from django.test import Client
from playwright.sync_api import expect

from runs.api_keys.models import ApiKey
from tests.runs.api_keys.support import AFAR, create_key, project, with_key
from tests.support.browser import chromium

KEYS = "/admin/agentseek_runs/apikey/"


def operator(*permissions):
    user = User.objects.create(username="-".join(["with", *permissions]), is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=permissions))
    (browser := Client()).force_login(user)
    return browser


def test_listing_and_revoking_each_need_their_permission(server):
    key = create_key("<b>shop</b>")
    row = f"{KEYS}{ApiKey.objects.get().pk}"
    viewer, revoker = operator("view_apikey"), operator("view_apikey", "revoke_apikey")
    http, confirmed = server.http(**with_key(key)), {"post": "yes"}

    assert operator().get(KEYS).status_code == 403
    for path in (KEYS, f"{KEYS}?q=SHOP", f"{KEYS}?q={key[-4:]}", f"{row}/change/"):
        page = viewer.get(path).content.decode()
        assert "&lt;b&gt;shop" in page
        assert [x for x in ("<b>shop", key, ApiKey.objects.get().digest) if x in page] == []
    assert viewer.post(f"{row}/do/revoke/", confirmed).status_code == 403
    assert http.post("/threads").status_code == 200

    assert b"Revoked the key" in revoker.post(f"{row}/do/revoke/", confirmed, follow=True).content
    assert http.post("/threads").status_code == 401
    assert b"Nothing was done" in revoker.post(f"{row}/do/revoke/", confirmed, follow=True).content


@pytest.mark.processes
def test_an_operator_on_another_machine_uses_the_playground_and_revokes_a_key(serve):
    server = serve(**project())
    http = server.http(**with_key(create_key("shop")))
    User.objects.create_superuser("root", password="correct horse")

    with chromium() as browser:
        page = browser.new_page(extra_http_headers=AFAR)
        page.set_default_timeout(60_000)
        page.goto(f"{server.url}/admin/agentseek/playground/?assistant=chat")
        page.get_by_label("Username").fill("root")
        page.get_by_label("Password").fill("correct horse")
        page.get_by_role("button", name="Log in").click()
        page.get_by_role("textbox", name="Message").fill("Hello")
        page.get_by_role("button", name="Send").click()
        expect(page.get_by_text("one token at a time.").first).to_be_visible(timeout=60_000)

        page.goto(server.url + KEYS)
        page.get_by_role("link", name="shop").click()
        page.get_by_text("Revoke", exact=True).click()
        page.wait_for_url("**/do/revoke/")
        page.get_by_role("button", name="Revoke").click()
        expect(page.get_by_text("Revoked the key.")).to_be_visible(timeout=60_000)
        browser.close()

    assert http.post("/threads").status_code == 401
