"""The part of a run's page that shows the runs above it and its children."""

from typing import Any

from agentseek.console.shared.markup import NOTHING, badge, short_id
from agentseek.console.shared.money import tokens_text, usage_facts
from agentseek.console.shared.pages import Page
from runs.models import Run

_CHILDREN_SHOWN = 20
_COLUMNS = ("status", "graph_id", "usage", "children_usage")


def family(page: Page, run: Run) -> dict[str, Any] | None:
    """The eldest first. Each row's tokens include those of the runs below it."""
    children = list(
        run.children.only("parent_run", *_COLUMNS).order_by("created_at")[:_CHILDREN_SHOWN]
    )
    if not (children or run.ancestors):
        return None
    kept, depth = Run.objects.only(*_COLUMNS).in_bulk(run.ancestor_ids), len(run.ancestor_ids)
    rows = [
        _row(page, kept[key], n) if key in kept else {"link": short_id(key), "depth": n}
        for n, key in enumerate(run.ancestor_ids)
    ]
    rows.append(_row(page, run, depth) | {"link": "This run"})
    rows += [_row(page, child, depth + 1) for child in children]
    has_more = len(children) == _CHILDREN_SHOWN
    return {"rows": rows, "all_children": has_more and page.list_url(Run, parent_run=run.pk)}


def total_facts(run: Run, with_cost: bool) -> dict[str, str]:
    facts = usage_facts(run.spent_with_children, with_cost) if run.children_usage else {}
    return {f"{name}, with children": text for name, text in facts.items()}


def _row(page: Page, run: Run, depth: int) -> dict[str, Any]:
    usage = run.spent_with_children
    return {
        "link": page.link(Run, run.pk),
        "depth": depth,
        "graph": run.graph_id,
        "status": badge(run.status),
        "tokens": tokens_text(usage) if usage.calls else NOTHING,
    }
