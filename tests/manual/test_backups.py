"""The deployment page's commands for backup and restore."""

import os
import shutil

from tests.manual.pages import code_in, section
from tests.support.services import postgres_bin, program


def run(project, script, programs):
    process = project.spawn(["sh", "-ec", script], PATH=f"{programs}:{os.environ['PATH']}")
    assert process.popen.wait(120) == 0, process.log()


def test_a_restored_backup_answers_its_approval_and_finishes_its_run(mode, deploy, services_for):
    if mode == "embedded":
        heading, programs = "SQLite", program("sqlite3", "apt-get install sqlite3")
        programs = programs.removesuffix("/sqlite3")
    else:
        heading, programs = "Postgres", postgres_bin()
    backup, restore = code_in(section("docs/deployment.md", heading), "sh")
    old = deploy("manual", **services_for(mode), LEASE_SECONDS=3).start()
    client = old.client()
    paused, busy = (client.threads.create()["thread_id"] for _ in range(2))
    client.runs.wait(paused, "approval", input={"steps": []})
    history = client.threads.get_history(paused)
    client.store.put_item(["notes"], "tea", {"sugar": False})
    endless = {"input": {"until": "gate", "count": 0}, "config": {"recursion_limit": 100_000}}
    run_id = client.runs.create(busy, "counter", **endless)["run_id"]
    next(part for part in client.runs.join_stream(busy, run_id) if part.data.get("count") == 3)

    run(old, backup, programs)
    for process in old.processes:
        process.kill()
    new = deploy("manual", files={"gate": ""}, **services_for(mode), LEASE_SECONDS=3)
    shutil.copy(old.folder / "agentseek.dump", new.folder)
    run(new, restore, programs)
    client = new.start().client()

    assert client.threads.get_history(paused) == history
    assert client.store.get_item(["notes"], "tea")["value"] == {"sugar": False}
    answered = client.runs.wait(paused, "approval", command={"resume": "yes"})
    assert answered == {"steps": ["approved:yes", "finished"]}
    assert client.runs.join(busy, run_id)["count"] >= 3
    assert client.runs.get(busy, run_id)["status"] == "success"
