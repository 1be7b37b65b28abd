"""Evaluating expressions with a deployment's Django, in one process that is kept for them."""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

from tests.support.forking import forks

_IMPORTS = """
import asyncio
from datetime import timedelta
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils.timezone import now
from runs import retention
from runs.crons import firing
from runs.crons.models import Cron
from runs.models import Event, Run
from runs.webhooks import outbox
from runs.webhooks.models import Delivery
from checkpoints.models import Checkpoint
from threads.models import Thread

def queries(work, *arguments):
    with CaptureQueriesContext(connection) as captured:
        work(*arguments)
    return len(captured)
"""
_names = {}


@contextmanager
def inside_of(deployment):
    """Gives `evaluate(expression, **variables)`. `statements=` are executed before it."""
    arguments = (str(deployment.folder), deployment.environment)
    with ProcessPoolExecutor(1, forks, _set_up, arguments) as process:
        # So that it starts while the deployment does.
        process.submit(int)

        def evaluate(expression, statements="", **variables):
            return process.submit(_evaluate, expression, statements, variables).result()

        yield evaluate


def _set_up(folder, environment):
    import django

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, DJANGO_SETTINGS_MODULE="agentseek.settings")
    django.setup()
    exec(_IMPORTS, _names)


def _evaluate(expression, statements, variables):
    names = _names | variables
    exec(statements, names)
    return eval(expression, names)
