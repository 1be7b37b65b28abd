from typing import Any

from runs.models import Run


def record(run: Run, status: str, values: bytes | None, error: dict[str, Any] | None) -> None:
    raise NotImplementedError
