"""Deleting someone's belongings, and nothing of anyone else's."""

from collections.abc import Iterable

from django.db.models import Q

from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.sealed_fields import for_the_servers_words, update_row
from agentseek.core.db.sweeps import paced
from agentseek.core.labels import label
from agentseek.privacy import feedback
from agentseek.privacy.belongings import BATCH, Belongings, in_batches
from agentseek.store.models import items
from assistants.models import Assistant
from runs.crons.models import Cron
from runs.lifecycle import deletion
from runs.lifecycle.kept_users import forget_users
from runs.limits import tenants
from runs.tracing import ledger
from runs.webhooks.models import Delivery
from threads.models import Thread


def check(found: Belongings) -> None:
    """Raises Conflict if a host project's rows protect one of the threads."""
    for some in in_batches(found.threads):
        deletion.check_deletable(Thread.objects.filter(some))


def erase(found: Belongings) -> None:
    """A transaction for each batch, unless the caller has one open.

    Threads go last, since they tell who a tenant's members are. So a repeat finds the rest.
    """
    for identity in paced(found.users):
        ledger.erase_user(identity)
        deliveries = list(Delivery.objects.filter(user_id=identity).values_list("pk", flat=True))
        for some in paced(in_batches(deliveries)):
            with atomic():
                Delivery.objects.filter(some).delete()
    for name in found.tenants:
        with atomic():
            ledger.erase_tenant(name)
            tenants.forget(name)
    names = {*map(label, found.users)}
    forget_users(names, found.tenants)
    feedback.erase(found)
    for some in paced(in_batches(found.crons)):
        with atomic():
            Cron.objects.filter(some).delete()
    for some in paced(in_batches(found.store_items)):
        items().filter(some).order_by("pk").erase(limit=BATCH)
    for some in paced(in_batches(found.shared_items)):
        with atomic():
            marks = items().filter(some).values_list("pk", "made_by", "tenant")
            theirs = [key for key, maker, at in marks if maker in names or at in found.tenants]
            items().filter(pk__in=theirs).update(made_by="", tenant="")
    for some in paced(in_batches(found.assistants)):
        with atomic():
            for assistant in Assistant.objects.filter(some).only("graph_id"):
                _spare_the_users_of(assistant)
                deletion.delete_assistant(assistant.pk, Q(), None)
    for some in paced(in_batches(found.threads)):
        with atomic():
            threads = Thread.objects.filter(some)
            crons = Cron.objects.filter(thread__in=threads)
            _pause(crons, "Its thread was erased.", thread=None, on_run_completed="keep")
            Delivery.objects.filter(thread_id__in=threads.values("pk")).delete()
            deletion.begin_deleting(threads)
        deletion.finish_deleting(threads)


def _spare_the_users_of(assistant: Assistant) -> None:
    """Other people's crons and runs would go with it. A run has its own copy of the settings."""
    if assistant.graph_id in project().graphs:
        default = Assistant.objects.add_default(assistant.graph_id)
        _pause(assistant.crons.all(), "Its assistant was erased.", assistant=default)
        deletion.hand_runs_over(assistant, default)


def _pause(crons: Iterable[Cron], reason: str, **changes: object) -> None:
    for cron in crons:
        row = for_the_servers_words(cron)
        update_row(row, enabled=False, next_run_date=None, last_error=reason, **changes)
