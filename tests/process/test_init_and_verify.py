from tests.process.support import SMALL, refusal
from tests.support.services import free_port

WRITTEN = {
    *("langgraph.json", ".env", ".env.example", ".gitignore", "docker-compose.yml"),
    *("graphs/agent.py", "graphs/chat.py", "graphs/approval.py"),
}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_what_init_writes_serves_at_once_and_passes_verify(deploy):
    project = deploy()
    assert project.command("init").returncode == 0
    assert contents(project.folder).keys() == WRITTEN

    project.serve()
    done = project.command("verify", PORT=project.port)

    assert done.returncode == 0, done.stdout
    assert "All 4 checks passed" in done.stdout
    with project.client() as client:
        assert client.threads.count() == 0


def test_init_keeps_the_files_that_exist_whatever_they_hold(deploy):
    mine = {"langgraph.json": "{ half written", ".env": "KEY=mine", "graphs/chat.py": ""}
    project = deploy(files=mine)

    done = project.command("init")

    assert done.returncode == 0, done.stdout
    assert contents(project.folder).keys() == WRITTEN
    assert contents(project.folder).items() >= mine.items()
    assert done.stdout.count("kept ") == 3


def test_verify_fails_on_graphs_that_do_something_else(deploy):
    graphs = {"agent": "./graph.py:graph", "approval": "./broken.py:graph"}
    broken = "def graph():\n    raise ValueError('out of order')"
    project = deploy(files=SMALL | {"broken.py": broken}, config={"graphs": graphs}).start()

    printed = refusal(project.command("verify", project.url))

    assert "4 of 4 checks failed" in printed
    assert "out of order" in printed


def test_verify_fails_when_no_server_answers(deploy):
    url = f"http://127.0.0.1:{free_port()}"

    assert f"No healthy server answers at {url}" in refusal(deploy().command("verify", url))
