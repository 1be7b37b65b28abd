"""A served project, seen by its API's user Ada and by the admin's operators."""

import html
import re
from uuid import uuid4

import httpx
from django.contrib.auth.models import Permission, User
from django.test import Client

from tests.support.in_process import InProcess
from tests.support.services import eventually

ADA = "ada:session-of-ada"
THREADS, RUNS = "agentseek_threads/thread/", "agentseek_runs/run/"
ASSISTANTS, ITEMS = "agentseek_assistants/assistant/", "agentseek_store/item/"
CRONS, DELIVERIES = "agentseek_runs/cron/", "agentseek_runs/delivery/"
CHECKPOINTS, WRITES = "agentseek_checkpoints/checkpoint/", "agentseek_checkpoints/write/"
WORKERS, INBOX = "agentseek_runs/worker/", "agentseek/approvals/"
WAITS = "agentseek_runs/wait/"
LISTS = (THREADS, RUNS, ASSISTANTS, ITEMS, CRONS, DELIVERIES, CHECKPOINTS, WRITES, WORKERS)
PASSWORD = "correct horse"


def sign_in_operators():
    """The session key of each, by name.

    Beside `root`, `viewer` and `nobody`: for each permission, a viewer who has only that one more.
    """
    ours = Permission.objects.filter(content_type__app_label__startswith="agentseek")
    views = list(ours.filter(codename__startswith="view_"))
    grants = {"nobody": [], "viewer": views} | {x.codename: [*views, x] for x in ours}
    User.objects.create_superuser("root", password=PASSWORD)
    for name, permissions in grants.items():
        if not name.startswith(("add_", "view_")):
            User.objects.create(username=name, is_staff=True).user_permissions.set(permissions)
    sessions = {}
    for user in User.objects.all():
        (client := Client()).force_login(user)
        sessions[user.username] = client.session.session_key
    return sessions


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def plain(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def text_of(page):
    """What a reader sees of a page, without the menu."""
    return plain(page.text.partition("<main")[2].partition(">")[2])


def rows_of(page):
    """The keys of a list's rows."""
    return re.findall(r'<th class="field-[^>]*><a href="[^"]*/([^/"]+)/change/', page.text)


def question_on(page):
    """The hidden fields of the page's first question."""
    return {
        name: re.search(f'name="{name}" value="([^"]*)"', page.text)[1]
        for name in ("interrupt", "revision")
    }


def served_site(folder, **variables):
    """The body of a fixture."""
    with InProcess(folder, "admin", {"auth": {"path": "./access.py:auth"}}, **variables) as served:
        yield Site(served.start())
        assert "Internal Server Error" not in served.logs(), served.logs()


class Site:
    def __init__(self, deployment):
        self.deployment, self.url = deployment, f"{deployment.url}/admin/"
        self.api = deployment.client(authorization=ADA)
        self.sessions = sign_in_operators()

    def request(self, method, path, user="root", data=None, has_token=True):
        """Follows redirects, so that the answer shows the admin's messages."""
        token = uuid4().hex
        cookies = {"agentseek_session": self.sessions[user], "csrftoken": token}
        headers = {"X-CSRFToken": token} if has_token else {}
        # Loading certificates for each of these plain HTTP clients would take most of the time.
        with httpx.Client(base_url=self.url, cookies=cookies, timeout=60, verify=False) as http:
            return http.request(method, path, data=data, headers=headers, follow_redirects=True)

    def get(self, path, user="root"):
        page = self.request("GET", path, user)
        assert page.status_code == 200, path
        return page

    def page(self, kind, key, user="root"):
        return self.get(f"{kind}{key}/change/", user)

    def act(self, kind, key, action, permission, **form):
        """Do it with that one permission, once a viewer, a GET and a forged form have failed to."""
        path = f"{kind}{key}/do/{action}/"
        assert self.request("POST", path, "viewer", form).status_code == 403
        assert self.request("POST", path, permission, form, has_token=False).status_code == 403
        asks_first = action in ("delete", "prune")
        assert self.request("GET", path, permission).status_code == (200 if asks_first else 405)
        done = self.request("POST", path, permission, form)
        assert done.status_code == 200
        return done

    def act_in_bulk(self, kind, keys, action, permission):
        form = {"action": f"{action}_selected", "_selected_action": keys, "index": 0}
        assert "done for" not in text_of(self.request("POST", kind, "viewer", form))
        done = self.request("POST", kind, permission, form)
        if "This cannot be undone" in done.text:
            form = dict(re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', done.text))
            del form["csrfmiddlewaretoken"]
            assert "done for" not in text_of(self.request("POST", kind, "viewer", form))
            done = self.request("POST", kind, permission, form)
        return text_of(done)

    def history(self, kind, key):
        return text_of(self.get(f"{kind}{key}/history/"))

    def thread(self, **metadata):
        return self.api.threads.create(metadata=metadata)["thread_id"]

    def ran(self, assistant, given, thread=None, **options):
        """A thread on which this run has ended, and the run."""
        thread = thread or self.thread()
        run = self.api.runs.create(thread, assistant, input=given, **options)["run_id"]
        self.settled(thread)
        return thread, run

    def failed(self, **options):
        """A report that failed at its last step, and would now succeed."""
        cue = self.cue(topic := uuid4().hex)
        thread, run = self.ran("report", {"topic": topic, "log": ["asked"]}, **options)
        cue.unlink()
        return thread, run

    def settled(self, thread):
        """The thread, once it has no run left to do."""
        eventually(lambda: self.api.threads.get(thread)["status"] != "busy", patience=90)
        return self.api.threads.get(thread)

    def cue(self, name):
        file = self.deployment.folder / f"{name}.cue"
        file.touch()
        return file
