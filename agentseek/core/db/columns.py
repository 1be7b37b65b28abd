"""Adding a column to a large table."""

from typing import Any

from django.db import migrations, models


def add_column_for_new_rows(
    model_name: str, name: str, field: "models.Field[Any, Any]"
) -> migrations.SeparateDatabaseAndState:
    """A nullable column with a default. The rows that exist get null, and so are not rewritten."""
    without_default = field.clone()
    without_default.default = models.NOT_PROVIDED
    return migrations.SeparateDatabaseAndState(
        state_operations=[migrations.AddField(model_name, name, field)],
        database_operations=[migrations.AddField(model_name, name, without_default)],
    )
