import psycopg


def compacted_bytes(url):
    """Of every table but the event log, which expires."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM FULL")
        sizes = "SELECT relname, pg_total_relation_size(relid) FROM pg_stat_user_tables"
        return sum(size for name, size in connection.execute(sizes) if "event" not in name)


def test_a_long_chat_through_the_server_grows_postgres_by_what_was_said(serving, postgres_url):
    client = serving(DATABASE_URL=postgres_url).start().client()
    thread_id = client.threads.create()["thread_id"]
    empty, grown = compacted_bytes(postgres_url), []

    for turn in range(1, 401):
        run = client.runs.create(thread_id, "chat", input={"messages": [f"turn {turn}"]})
        if turn % 200 == 0:
            assert len(client.runs.join(thread_id, run["run_id"])["messages"]) == 2 * turn
            grown.append(compacted_bytes(postgres_url) - empty)

    print("Bytes after 200 and 400 turns:", grown)
    assert grown[0] <= 4_000_000
    assert grown[1] <= 2.3 * grown[0]
