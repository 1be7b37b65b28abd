import pytest

pytest.register_assert_rewrite("tests.agents.cases", "tests.agents.ways")
