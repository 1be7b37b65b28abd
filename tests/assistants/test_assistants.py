import pytest

from tests.support.api import EMPTY, finish, race, refused, unique
from tests.support.features import needs_newer_sdk


def test_an_assistant_keeps_every_field(client):
    given = {"name": "Ada", "description": "Helps", "metadata": {"team": "a"}}
    config = {"tags": ["t"], "recursion_limit": 7, "configurable": {"tone": "dry"}}
    made = client.assistants.create("probe", config, assistant_id=(key := unique()), **given)

    assert made.items() >= {**given, "config": config, "context": {"tone": "dry"}}.items()
    assert client.assistants.get(key) == made


def test_a_run_lays_its_settings_over_its_assistants(client, thread):
    config = {"tags": ["t"], "recursion_limit": 7, "configurable": {"a": 1, "b": 1}}
    key = client.assistants.create("probe", config, metadata={"x": 1, "y": 1})["assistant_id"]

    seen = client.runs.wait(thread, key, input={}, context={"b": 2}, metadata={"y": 2})["seen"]

    assert seen["context"] == {"a": 1, "b": 2}
    assert seen["configurable"].items() >= {"a": 1, "b": 2, "assistant_id": key}.items()
    assert seen["metadata"].items() >= {"x": 1, "y": 2, "graph_id": "probe"}.items()
    assert (seen["recursion_limit"], seen["tags"]) == (7, ["t"])


def test_a_taken_id_is_refused_or_left_alone(client):
    made = client.assistants.create("steps", name="first")
    again = {"assistant_id": made["assistant_id"], "name": "second"}

    with refused(409):
        client.assistants.create("steps", **again)
    assert client.assistants.create("steps", if_exists="do_nothing", **again) == made


def test_an_unknown_graph_is_refused_with_the_known_ones(client):
    with refused(404, "steps, probe"):
        client.assistants.create("nothing")
    with refused(404, "nothing"):
        client.assistants.update(
            client.assistants.create("steps")["assistant_id"], graph_id="nothing"
        )


def test_going_back_to_a_version_restores_all_but_its_metadata(client):
    first = client.assistants.create("steps", context={"n": 1}, metadata={"a": 1}, name="old")
    key = first["assistant_id"]
    second = client.assistants.update(
        key, graph_id="probe", context={"m": 2}, metadata={"b": 2}, name="new", description="d"
    )
    assert second["metadata"] == {"a": 1, "b": 2}
    assert second["config"] == {"configurable": {"m": 2}}

    back = client.assistants.set_latest(key, 1)

    assert back | {"updated_at": None} == first | {"updated_at": None, "metadata": {"a": 1, "b": 2}}
    assert client.assistants.update(key, name="third")["version"] == 3
    with refused(404, "version 9"):
        client.assistants.set_latest(key, 9)


def test_versions_are_filtered_and_paged(client):
    key = client.assistants.create("steps", metadata={"odd": True})["assistant_id"]
    for number in range(2, 6):
        client.assistants.update(key, metadata={"odd": number % 2 == 1})

    def versions(**query):
        return [found["version"] for found in client.assistants.get_versions(key, **query)]

    assert versions() == [5, 4, 3, 2, 1]
    assert versions(metadata={"odd": True}, limit=2, offset=1) == [3, 1]


def test_a_search_filters_sorts_selects_and_pages(client):
    mark = {"mark": unique()}
    for graph, name in [("steps", "b"), ("probe", "c"), ("steps", "a")]:
        client.assistants.create(graph, name=name, metadata=mark)

    def names(**query):
        return "".join(found["name"] for found in client.assistants.search(metadata=mark, **query))

    assert names() == "acb"
    assert names(sort_by="name", sort_order="asc") == "abc"
    assert names(sort_by="name", sort_order="desc", offset=1) == "ba"
    assert names(graph_id="steps", sort_by="created_at", sort_order="asc") == "ba"
    page = client.assistants.search(
        metadata=mark, limit=2, select=["name"], response_format="object"
    )
    assert page == {"assistants": [{"name": "a"}, {"name": "c"}], "next": "2"}
    assert client.assistants.count(metadata=mark, graph_id="steps", name="A") == 1


@pytest.mark.parametrize(
    ("part", "found"),
    [("éMILE", 1), ("ПРИВ", 1), ("100%", 1), ("_", 0), (".*", 0), ("\\d [", 1), ("%%", 0)],
)
def test_a_name_is_searched_as_plain_text_in_any_case(client, part, found):
    mark = {"mark": unique()}
    client.assistants.create("steps", name="Émile привет 100% \\d [x", metadata=mark)

    assert client.assistants.count(metadata=mark, name=part) == found


def test_a_default_assistant_has_its_graphs_description(client):
    [found] = client.assistants.search(graph_id="steps", metadata={"created_by": "system"})

    assert (found["name"], found["description"]) == ("steps", "Three steps")


def test_schemas_tell_input_output_state_and_context_apart(client):
    schemas = client.assistants.get_schemas("shaped")

    def fields(kind):
        return set(schemas[f"{kind}_schema"]["properties"])

    assert (fields("input"), fields("output")) == ({"question"}, {"answer"})
    assert (fields("state"), fields("context")) == ({"question", "answer", "scratch"}, {"mark"})


@pytest.mark.slow
def test_every_graph_can_be_drawn_and_described(client):
    for found in client.assistants.search(metadata={"created_by": "system"}, limit=100):
        key = found["assistant_id"]
        assert client.assistants.get_graph(key, xray=True)["nodes"]
        assert client.assistants.get_schemas(key)["graph_id"] == found["graph_id"]


def test_xray_opens_subgraphs_to_a_depth(client):
    def nodes(xray):
        return {node["id"] for node in client.assistants.get_graph("deep", xray=xray)["nodes"]}

    assert "child" in nodes(False)
    assert "child:child:review" not in nodes(1)
    assert "child:child:review" in nodes(2) == nodes(True)


def test_subgraphs_are_listed_by_namespace(client):
    assert list(client.assistants.get_subgraphs("deep")) == ["child"]
    assert list(client.assistants.get_subgraphs("deep", recurse=True)) == ["child", "child|child"]
    assert list(client.assistants.get_subgraphs("deep", "child")) == ["child"]
    with refused(404, "no subgraph"):
        client.assistants.get_subgraphs("deep", "nothing")


@pytest.mark.parametrize("delete_threads", [False, True])
@needs_newer_sdk
def test_deleting_an_assistant_takes_its_threads_only_if_asked(client, thread, delete_threads):
    key = client.assistants.create("steps")["assistant_id"]
    finish(client, thread, key)

    client.assistants.delete(key, delete_threads=delete_threads)

    assert len(client.threads.search(ids=[thread])) == (0 if delete_threads else 1)
    with refused(404):
        client.runs.create(None, key, input=EMPTY)


def test_of_racing_creates_one_wins(client):
    key = unique()
    results = race(6, lambda n: client.assistants.create("steps", assistant_id=key, name=str(n)))

    assert [result for result in results if result != 409] == [client.assistants.get(key)]


def test_racing_patches_each_make_a_version_and_lose_nothing(client):
    key = client.assistants.create("steps")["assistant_id"]
    results = race(6, lambda n: client.assistants.update(key, metadata={f"k{n}": n})["version"])

    assert sorted(results) == [2, 3, 4, 5, 6, 7]
    assert client.assistants.get(key)["metadata"] == {f"k{n}": n for n in range(6)}
