"""Warning whoever answers a paused thread that its graph has changed since it paused."""

from collections.abc import Sequence
from uuid import UUID

from asgiref.sync import async_to_sync
from langgraph.pregel import Pregel

from assistants.graphs import graphs
from runs.deploys.paused_threads import findings
from runs.deploys.versions import version_of
from runs.models import Run
from threads.models import Thread, ThreadStatus


def deploy_warning(thread: Thread) -> str:
    found = async_to_sync(findings)(thread) if thread.status == ThreadStatus.INTERRUPTED else []
    return f"Since this thread paused: {'; '.join(one.text for one in found)}." if found else ""


def deploy_warnings(threads: Sequence[Thread]) -> dict[UUID, str]:
    """A list's warnings. No factory is called, and only threads of another version are read."""
    loaded = {name: version_of(x).whole for name, x in graphs().items() if isinstance(x, Pregel)}
    paused = Run.objects.filter(thread__in=threads, has_paused=True).order_by("ended_at")
    then = dict(paused.values_list("thread_id", "graph_version"))
    return {
        thread.pk: deploy_warning(thread)
        for thread in threads
        if thread.graph_id in loaded and then.get(thread.pk) not in (None, loaded[thread.graph_id])
    }
