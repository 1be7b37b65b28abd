"""Indexes that only Postgres has."""

from typing import Any

from django.db import models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement


class ContainmentIndex(models.Index):
    """Serves the `holds` lookup on Postgres. SQLite scans instead."""

    def create_sql(
        self, model: Any, schema_editor: BaseDatabaseSchemaEditor, using: str = "", **kwargs: Any
    ) -> Statement:
        if schema_editor.connection.vendor != "postgresql":
            return Statement("SELECT 1")
        # A pending list would make each search read every row written since the last vacuum.
        return Statement(
            "CREATE INDEX %(name)s ON %(table)s USING gin (%(column)s jsonb_path_ops)"
            " WITH (fastupdate = off)",
            name=schema_editor.quote_name(self.name),
            table=schema_editor.quote_name(model._meta.db_table),
            column=schema_editor.quote_name(self.fields[0]),
        )

    def remove_sql(self, model: Any, schema_editor: BaseDatabaseSchemaEditor, **kwargs: Any) -> Any:
        return f"DROP INDEX IF EXISTS {schema_editor.quote_name(self.name)}"
