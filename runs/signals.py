from uuid import UUID


def announce(ended: list[tuple[UUID, bool]]) -> None:
    pass
