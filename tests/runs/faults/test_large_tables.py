"""What has ended long ago costs a working server nothing."""

import psycopg

from tests.support.in_process import InProcess
from tests.support.rows import clone

ENDED = 10_000


def rows_read(database):
    """Since the last call. A connection reports its counts as it ends, at the latest."""
    database.execute("""SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
        WHERE datname = current_database() AND pid <> pg_backend_pid()""")
    database.execute("SELECT pg_stat_force_next_flush()")
    [(count,)] = database.execute("""SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables
        WHERE relname = 'agentseek_runs_run'""")
    database.execute("SELECT pg_stat_reset()")
    return count


def copy_the_run(database):
    own = {"run_id": "gen_random_uuid()", "log_expires_at": "NULL"}
    clone(database, "agentseek_runs_run", f"agentseek_runs_run o, generate_series(1, {ENDED})", own)
    # Each on a thread of its own would take longer to make, and Postgres need only believe it.
    database.execute("ALTER TABLE agentseek_runs_run ALTER thread_id SET (n_distinct = -1)")
    database.execute("VACUUM ANALYZE agentseek_runs_run")


def test_neither_a_run_nor_the_search_for_due_work_reads_the_ended_runs(tmp_path, postgres_url):
    def serve_a_run(**when):
        with InProcess(tmp_path, "faults", DATABASE_URL=postgres_url) as server:
            client = server.start().client()
            thread_id = client.threads.create()["thread_id"]
            client.runs.wait(thread_id, "count", input={"steps": 2}, **when)
            assert [run["status"] for run in client.runs.list(thread_id)] == ["success"]

    serve_a_run()
    with psycopg.connect(postgres_url, autocommit=True) as database:
        copy_the_run(database)
        rows_read(database)

        # Only the search for due work finds a run that was put off.
        serve_a_run(after_seconds=1)

        assert 0 < rows_read(database) < ENDED / 10
