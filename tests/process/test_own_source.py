"""A project beside an installed copy of itself."""

import sys
from importlib import import_module

import pytest

GRAPH = """
import queue, vendored
from langgraph.func import entrypoint
from shop import words

@entrypoint()
def graph(given):
    return [words.Greeting.text, vendored.NAME, hasattr(queue, "Queue")]
"""


def package(place, word):
    words = f"class Greeting:\n    text = {word!r}"
    files = {"shop/__init__.py": "", "shop/graph.py": GRAPH, "shop/words.py": words}
    files |= {"vendored/__init__.py": f"NAME = {word!r}", "queue.py": "", "runs/__init__.py": ""}
    return {f"{place}/{name}": text for name, text in files.items()}


@pytest.fixture
def installed(tmp_path, monkeypatch):
    files = package("site", "installed")
    files["site/the_shop-1.dist-info/METADATA"] = "Name: the-shop\nVersion: 1"
    files["site/the_shop-1.dist-info/top_level.txt"] = "shop"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "site")])
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    yield
    sys.modules.pop("vendored", None)


@pytest.mark.parametrize(
    "spec", ["./src/shop/graph.py:graph", "shop.graph:graph", "./main.py:graph"]
)
def test_the_source_wins_only_over_its_own_installed_copy(serve, installed, spec):
    files = package("src", "source") | {"main.py": "from shop.graph import graph"}
    if "main" in spec:
        files["pyproject.toml"] = '[project]\nname = "The_Shop"'

    client = serve(config={"graphs": {"g": spec}, "dependencies": ["."]}, files=files).client()

    assert client.runs.wait(None, "g", input={}) == ["source", "installed", True]
    # A checkpoint from the time when the copy won names its classes like this.
    stored_as = import_module("agentseek_project.src.shop.words")
    assert stored_as.Greeting is import_module("shop.words").Greeting
