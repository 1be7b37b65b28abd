from tests.support.server import PROJECTS

# The files of a project with one graph, `g`.
SMALL = {
    "saying.py": (PROJECTS / "specs/saying.py").read_text(),
    "graph.py": "from saying import saying\ngraph = saying('first')\n",
    "langgraph.json": '{"graphs": {"g": "./graph.py:graph"}, "env": ".env"}',
}
# With these a server that starts by mistake takes no fixed port, and stays on loopback.
ANYWHERE = ("--host", "127.0.0.1", "-p", "0")


def ask(deployment, graph="g", *variables, **options):
    with deployment.client() as client:
        return client.runs.wait(
            None, graph, input={"variables": dict.fromkeys(variables)}, **options
        )


def refusal(done):
    """What a command printed, given that it failed with a message and not with a crash."""
    assert done.returncode == 1, done.stdout
    assert "Traceback" not in done.stdout, done.stdout
    return done.stdout
