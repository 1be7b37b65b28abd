import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate


@pytest.mark.parametrize("source", ["memory", "sqlite", "postgres"], indirect=True)
async def test_all_81_cases_of_langgraphs_conformance_suite_pass(saver):
    @checkpointer_test(name="DjangoSaver")
    async def factory():
        yield saver

    results = (await validate(factory)).results.values()

    assert [failure for result in results for failure in result.failures] == []
    assert sum(result.tests_skipped for result in results) == 0
    assert sum(result.tests_passed for result in results) == 81
