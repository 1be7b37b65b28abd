"""Filling a table quickly, with copies of real rows."""


def clone(connection, table, source, changes):
    """Insert a row for each one of `source`, in which the row to copy is called `o`."""
    described = connection.execute(f"SELECT * FROM {table} LIMIT 0").description
    values = ", ".join(changes.get(name, f'o."{name}"') for name, *_ in described)
    connection.execute(f"INSERT INTO {table} SELECT {values} FROM {source}")
