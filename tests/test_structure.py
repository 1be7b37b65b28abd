"""What the layers of import-linter leave open."""

from graphlib import TopologicalSorter

import pytest

from agentseek.core.config.imports import OUR_PACKAGES


def test_no_file_imports_itself_by_way_of_others():
    graph = pytest.importorskip("grimp").build_graph(*OUR_PACKAGES, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}

    # It raises CycleError, which names the files.
    order = list(TopologicalSorter(imports).static_order())

    assert order.index("agentseek.core.db.writer") < order.index("runs.storage.order")
