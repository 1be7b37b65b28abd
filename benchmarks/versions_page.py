"""How long an assistant's page takes after a million runs.

    python -m benchmarks.versions_page [--runs 1000000] [--postgres postgresql://user@host:port]

Without --postgres it uses SQLite. The runs are spread over 30 days, four versions of the assistant
and four of its code, all at once. Every fifth run has three scores. The page reads no row of a run,
so only what their endings record is made, and is added up as the server does that. The exit status
is 1 if a page's median is over the limit.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.admin_lists import LIMIT_MS, SIGN_IN, median_ms
from tests.runs.comparison import support
from tests.support.server import Deployment
from tests.support.services import new_database

# So that each command ends in good time.
_AT_ONCE = 250_000
FILL = """
import random, time, uuid
from assistants.models import Assistant
from runs.comparison import totals
from runs.comparison.models import Observation
assistant, days, spent = uuid.UUID("{assistant}").hex, totals.day_periods(30), 0
Assistant.objects.filter(pk=assistant).update(created_at="2000-01-01T00:00Z")
for start in range({first}, {end}, 10_000):
    rows = []
    for n in range(start, start + 10_000):
        versions = random.randint(1, 4), f"code-{{random.randrange(4)}}", 1
        group = [assistant, *versions, days[30 * n // {runs}] + "T00:00Z", random.randrange(32)]
        added = {{
            "failure": [int(random.random() < 0.02)], "stop": [int(random.random() < 0.05)],
            "time": [random.lognormvariate(1, 1.2)], "cost": [random.expovariate(100)],
            "rejection": [int(random.random() < 0.1)] * (n % 10 == 0),
        }}
        rows.append(Observation(group=group, score_key="", added=added))
        for key in ("thumbs", "stars", "grounded") if n % 5 == 0 else ():
            score = random.randint(1, 5) if key == "stars" else random.randint(0, 1)
            rows.append(Observation(group=group, score_key=key, added={{"score": [score]}}))
    # A server adds up runs of one or two versions at a time.
    Observation.objects.bulk_create(sorted(rows, key=lambda row: row.group[1:3]))
    before = time.process_time()
    totals.add_up_before_reading()
    spent += time.process_time() - before
print(spent)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--postgres", help="a server's URL, without a database name")
    arguments = parser.parse_args()
    database = {"DATABASE_URL": new_database(arguments.postgres)} if arguments.postgres else {}
    config = {"dependencies": ["."], "graphs": {"desk": "./desk.py:desk"}}
    files = {"desk.py": Path(support.__file__).read_text()}
    with (
        tempfile.TemporaryDirectory() as folder,
        Deployment(folder, None, config, files, forks=False, **database) as server,
    ):
        client = server.start().client()
        key = client.assistants.create("desk")["assistant_id"]
        for number in (2, 3, 4):
            client.assistants.update(key, context={"prompt": f"Prompt {number}"})
        client.http.post(f"/assistants/{key}/rollout", json={"version": 3, "percent": 50})
        runs, spent = arguments.runs, 0.0
        for first in range(0, runs, _AT_ONCE):
            code = FILL.format(
                assistant=key, runs=runs, first=first, end=min(first + _AT_ONCE, runs)
            )
            spent += float(server.shell(code).splitlines()[-1])
        http = server.http(cookie=f"agentseek_session={server.shell(SIGN_IN).splitlines()[-1]}")
        page = f"agentseek_assistants/assistant/{key}/change/?period="
        times = {x: median_ms(http, page + x) for x in ("rollout", "all", "week", "month")}
    print("\n".join(f"{name}: {ms:.0f} ms" for name, ms in times.items()))
    print(f"Adding up: {spent / runs * 1e6:.0f} microseconds of CPU for a run")
    return int(max(times.values()) > LIMIT_MS)


if __name__ == "__main__":
    sys.exit(main())
