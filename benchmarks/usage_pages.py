"""How long the Usage page takes after a million model calls, and a run's page with 5,000 spans.

    python -m benchmarks.usage_pages [--calls 1000000] [--postgres postgresql://user@host:port]

Without --postgres it uses SQLite. The calls are spread over this month, 10,000 tenants, 100,000
threads, five models and four graphs. The exit status is 1 if a page's median is over the limit.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.admin_lists import LIMIT_MS, RUNS, SIGN_IN, median_ms
from tests.runs.tracing import support
from tests.support.server import Deployment
from tests.support.services import new_database

GRAPHS = """
from models import Model, graph_of

async def loop(state):
    for _ in range(4999):
        await Model().ainvoke("hi")

graph = graph_of(loop)
"""
# Each row stands for the ten calls of one thread, and is added up as any call is.
FILL = """
import random, uuid
from django.utils import timezone
from runs.tracing import ledger
from runs.tracing.models import ModelCall
today, assistant = timezone.now().date(), uuid.uuid4()
for _ in range({calls} // 10_000):
    ModelCall.objects.bulk_create(
        ModelCall(
            id=uuid.uuid4(), run_id=uuid.uuid4(), thread_id=uuid.uuid4(), assistant_id=assistant,
            day=today.replace(day=random.randint(1, today.day)),
            tenant=(name := f"customer-{{random.randrange(10_000)}}"), user=name,
            graph_id=f"graph-{{random.randrange(4)}}", model=f"model-{{random.randrange(5)}}",
            calls=10, input_tokens=9000, output_tokens=900, cost_nano_usd=random.randrange(10**8),
        )
        for _ in range(1000)
    )
    ledger.add_up()
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--postgres", help="a server's URL, without a database name")
    arguments = parser.parse_args()
    database = {"DATABASE_URL": new_database(arguments.postgres)} if arguments.postgres else {}
    config = {"dependencies": ["."], "graphs": {"loop": "./graphs.py:graph"}}
    files = {"graphs.py": GRAPHS, "models.py": Path(support.__file__).read_text()}
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, None, config, files, forks=False, **database) as server,
    ):
        run = support.finished_run(server.start().client(), "loop")
        server.shell(FILL.format(calls=arguments.calls))
        http = server.http(cookie=f"agentseek_session={server.shell(SIGN_IN).splitlines()[-1]}")
        pages = {"Usage": "agentseek/usage/", "A long run": f"{RUNS}{run['run_id']}/change/"}
        times = {name: median_ms(http, path) for name, path in pages.items()}
    print("\n".join(f"{name}: {ms:.0f} ms" for name, ms in times.items()))
    return int(max(times.values()) > LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
