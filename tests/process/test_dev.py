import re
import socket
import time

from tests.process.support import ANYWHERE, SMALL, ask, refusal


def test_dev_restarts_on_each_kind_of_edit_and_survives_a_broken_one(deploy):
    project = deploy(files=SMALL | {".env": "WORD=old"})
    dev = project.serve(command="dev")
    with project.client() as client:
        thread = client.threads.create()["thread_id"]
        run = client.runs.create(thread, "g", input={})["run_id"]
        client.runs.join(thread, run)

    def save(name, text, then="AgentSeek is serving"):
        times = dev.log().count(then) + 1
        (project.folder / name).write_text(text)
        dev.wait_for(then, times)

    save("graph.py", "def broken(:", then="Save a file to start it again")
    assert "SyntaxError" in dev.log()
    save("graph.py", SMALL["graph.py"].replace("first", "again"))
    assert ask(project)["said"] == "again"
    save(".env", "WORD=new")
    assert ask(project, "g", "WORD")["variables"] == {"WORD": "new"}
    save("langgraph.json", '{"graphs": {"renamed": "./graph.py:graph"}}')
    assert ask(project, "renamed", "WORD") == {"said": "again", "variables": {"WORD": None}}

    with project.client() as client:
        assert client.threads.get(thread)["values"]["said"] == "first"
        assert "no graph 'g'" in client.runs.join(thread, run)["__error__"]["message"]
    with project.http(host="example.com") as http:
        assert "ALLOWED_HOSTS" in http.get("/ok").json()["detail"]
    assert dev.stop() == 0
    socket.create_server(("127.0.0.1", project.port)).close()


def test_a_first_start_that_fails_ends_dev(deploy):
    project = deploy(files=SMALL | {"graph.py": ""})

    assert "defines no 'graph'" in refusal(project.command("dev", *ANYWHERE))


def test_dev_beyond_loopback_warns_that_studios_header_skips_auth(deploy):
    """The port is out of range, so that nothing ever listens."""
    project = deploy("http", {"auth": {"path": "./access.py:auth"}})

    printed = refusal(project.command("dev", "--host", "0.0.0.0", "-p", "65536"))

    assert "may skip authentication" in printed


def test_dev_restarts_for_an_imported_file_and_not_for_one_that_a_graph_writes(deploy):
    project = deploy(files=SMALL | {"workspace/notes.txt": ""})
    dev = project.serve(command="dev")

    (project.folder / "workspace/answer.py").write_text("print(42)")
    time.sleep(1)
    (project.folder / "saying.py").write_text(SMALL["saying.py"] + "\n")

    dev.wait_for("AgentSeek is serving", 2)
    assert re.findall(r"(\w+\.py) changed", dev.log()) == ["saying.py"]
