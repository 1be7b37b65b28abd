"""Looking through every table, also those that a later feature adds."""

from uuid import UUID

from django.db import connection


def tables_naming(*ids):
    """The short names of the tables in which a column that is not binary holds one of the ids."""
    wanted, found = [UUID(str(key)).hex for key in ids], set()
    with connection.cursor() as cursor:
        for table in connection.introspection.table_names(cursor):
            cursor.execute(f"SELECT * FROM {table}")
            cells = (x for row in cursor.fetchall() for x in row if isinstance(x, str | UUID))
            text = " ".join(map(str, cells)).replace("-", "")
            if any(key in text for key in wanted):
                found.add(table.rpartition("_")[2])
    return found
