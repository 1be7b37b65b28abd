"""Indexes that only Postgres has, and adding an index or a check to a large table."""

from typing import Any

from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.backends.ddl_references import Statement
from django.db.migrations.operations.base import Operation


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


class _Online(Operation):
    """On Postgres, the table stays in use meanwhile. The migration must not be atomic."""

    model_name: str

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        model = states[0].apps.get_model(app_label, self.model_name)
        if schema_editor.connection.vendor != "postgresql":
            super().database_forwards(app_label, schema_editor, *states)
        elif self.allow_migrate_model(schema_editor.connection.alias, model):
            self.on_postgres(schema_editor, model)

    def on_postgres(self, schema_editor: Any, model: Any) -> None:
        raise NotImplementedError


class AddIndexOnline(_Online, migrations.AddIndex):
    def on_postgres(self, schema_editor: Any, model: Any) -> None:
        # A build that was cut short leaves an unusable index behind.
        schema_editor.remove_index(model, self.index, concurrently=True)
        schema_editor.add_index(model, self.index, concurrently=True)


class RemoveIndexOnline(_Online, migrations.RemoveIndex):
    def on_postgres(self, schema_editor: Any, model: Any) -> None:
        [index] = (x for x in model._meta.indexes if x.name == self.name)
        schema_editor.remove_index(model, index, concurrently=True)


class AddCheckOnline(_Online, migrations.AddConstraint):
    def on_postgres(self, schema_editor: Any, model: Any) -> None:
        table = f"ALTER TABLE {schema_editor.quote_name(model._meta.db_table)}"
        name = schema_editor.quote_name(self.constraint.name)
        schema_editor.execute(f"{table} DROP CONSTRAINT IF EXISTS {name}")
        adding = self.constraint.create_sql(model, schema_editor)
        schema_editor.execute(f"{adding} NOT VALID", params=None)
        schema_editor.execute(f"{table} VALIDATE CONSTRAINT {name}")
