"""What `tests.support.forking` has loaded before it forks. None of it needs Django's settings."""

import gc
from importlib import import_module

_NAMES = """
    langchain_core.language_models.fake_chat_models langgraph.graph langgraph.prebuilt langgraph_sdk
    langsmith.run_helpers psycopg celery.apps.worker celery.worker.consumer kombu.transport.redis
    django.contrib.admin django.core.handlers.asgi django.db.migrations django.test
    channels_redis.pubsub daphne.http_protocol daphne.ws_protocol twisted.internet.asyncioreactor
    starlette.applications croniter filelock prometheus_client uvloop
"""

for _name in _NAMES.split():
    import_module(_name)

# Else every fork's collections would walk all of this, and so copy its pages.
gc.freeze()
gc.set_threshold(20_000)
