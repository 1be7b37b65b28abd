"""What befalls a served run while it is held at a step. Each is given the site and the chat."""

from agentseek.core.db.writer import FenceLost, Operation, writer
from agentseek.core.halting import Reach
from runs.lifecycle.requeue import requeue_lost
from runs.lifecycle.retry_policy import WORKER_LOST
from runs.limits.budget import refresh
from runs.limits.models import Tenant
from runs.models import Run
from tests.agents.world import Outage
from tests.support.services import eventually


def _attempt(site):
    [attempt] = site.served.runtime.executor._attempts.values()
    return attempt


def sigterm(site, chat):
    """What a worker does at once on that signal."""
    _attempt(site).halt.request(Reach.NODES)


def late_sigterm(site, chat):
    """What it does when half of its time to drain is over."""
    _attempt(site).halt.request(Reach.CALLED_NODES)


def kill(site, chat):
    """The attempt can write no more, and another takes its run, as after its process has died."""
    attempt = _attempt(site)
    writer().write_sync(Operation().behind(attempt.lease))
    eventually(lambda: bool(requeue_lost([attempt.lease.token], WORKER_LOST)))
    attempt.lease.fail(FenceLost())
    eventually(lambda: attempt not in site.served.runtime.executor._attempts.values())


def stop(site, chat):
    run = _attempt(site).run
    chat.stop(run)
    eventually(lambda: not Run.objects.filter(pk=run.pk).active().exists())


def budget(site, chat):
    """The tenant's first, which a single call spends, and the worker's next look at it."""
    attempt = _attempt(site)
    Tenant.objects.create(name=attempt.run.tenant, tokens_per_run=1)
    site.served.call(refresh([attempt.budget]))


def failure(*_):
    raise Outage("Try again.")
