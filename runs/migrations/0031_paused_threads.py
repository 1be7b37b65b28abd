from typing import Any

from django.db import migrations
from django.db.models import OuterRef, Q, Subquery


def mark_paused_threads(apps: Any, schema_editor: Any) -> None:
    """A cancelled run also leaves its thread `interrupted`, and that is no pause."""
    alias = schema_editor.connection.alias
    runs = apps.get_model("agentseek_runs", "Run").objects.filter(thread=OuterRef("pk"))
    last = runs.exclude(checkpoint_id="").order_by("-ended_at").values("has_paused")[:1]
    threads = apps.get_model("agentseek_threads", "Thread").objects.using(alias)
    resting = threads.filter(status__in=("interrupted", "busy"), resting_status="interrupted")
    paused = resting.alias(last=Subquery(last)).filter(~Q(interrupts={}) | Q(last=True))
    paused.update(has_paused=True)


class Migration(migrations.Migration):
    dependencies = [("agentseek_runs", "0030_child_runs_indexes")]

    operations = [migrations.RunPython(mark_paused_threads, migrations.RunPython.noop)]
