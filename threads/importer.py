"""Making threads of the API from those of an official saver's database."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any
from uuid import UUID, uuid5

from django.db import connections

from agentseek.core.auth.access import Caller
from agentseek.core.config.options import options
from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.db.writer import writer
from agentseek.core.users import User
from assistants.models import default_assistant_id
from checkpoints.deletion import delete_threads
from checkpoints.official import OfficialDatabase, SourceError
from checkpoints.progress import head_id
from checkpoints.sizes import stored_bytes
from threads.models import Thread
from threads.state import read_state
from threads.summary import Summary

# Imported threads' ids are made from this UUID, so it must never change.
_NAMESPACE = UUID("6f1d3c0e-8a57-4b7e-9c41-52d0a7e3b9f4")
OLD_ID = "imported_thread_id"


class Outcome(StrEnum):
    IMPORTED = "imported"
    READY = "to import"
    PRESENT = "already here"
    OTHER_GRAPH = "of another graph"
    FAILED = "failed"


@dataclass(frozen=True)
class Report:
    outcome: Outcome
    bytes_before: int = 0
    bytes_after: int = 0


def new_thread_id(old_id: str) -> UUID:
    """Only the usual spelling of a UUID is kept, so that two old ids never meet in one."""
    with suppress(ValueError):
        if str(parsed := UUID(old_id)) == old_id:
            return parsed
    return uuid5(_NAMESPACE, old_id)


class Importer:
    """A thread's row is written last, so an interrupted thread is unseen, and is done again."""

    def __init__(self, source: OfficialDatabase, graph_id: str, runner: asyncio.Runner) -> None:
        self._source, self._graph_id, self._runner = source, graph_id, runner
        self._alias = options().database
        # A dry run does not migrate, so the database may be empty.
        tables = connections[self._alias].introspection.table_names()
        self._present = Thread.objects if Thread._meta.db_table in tables else Thread.objects.none()

    def bring(self, old_id: str, dry_run: bool = False) -> Report:
        thread_id = new_thread_id(old_id)
        if self._present.filter(pk=thread_id).exists():
            return Report(Outcome.PRESENT)
        with self._source.snapshot():
            places = self._source.places(old_id)
            if not (roots := [place for place in places if not place.namespace]):
                raise SourceError("It has no checkpoint of a root graph.")
            first, last = self._source.read(roots[0]), self._source.read(roots[-1])
            # A server's database holds the threads of all its graphs.
            named = str(last.metadata.get("graph_id"))
            if named != self._graph_id and named in project().graphs:
                return Report(Outcome.OTHER_GRAPH)
            before = self._source.stored_bytes(old_id)
            if dry_run:
                return Report(Outcome.READY, before)
            thread = self._draft(thread_id, old_id, first.metadata)
            was_empty = head_id(self._alias, str(thread_id)) is None
            try:
                self._source.copy(places, str(thread_id), writer())
                self._summarise(thread, first.checkpoint["ts"], last.checkpoint["ts"])
            except Exception:
                if was_empty:
                    with atomic():
                        delete_threads(self._alias, [str(thread_id)])
                raise
        Thread.objects.add(thread)
        return Report(Outcome.IMPORTED, before, stored_bytes(self._alias, [str(thread_id)]))

    def _draft(self, thread_id: UUID, old_id: str, first: Mapping[str, Any]) -> Thread:
        assistant_id = str(default_assistant_id(self._graph_id))
        metadata = {"graph_id": self._graph_id, "assistant_id": assistant_id}
        metadata |= {} if old_id == str(thread_id) else {OLD_ID: old_id}
        # A saver copies these from the config into its checkpoints' metadata.
        identity = first.get("langgraph_auth_user_id") or first.get("user_id")
        return Thread.new(thread_id, metadata, Caller(User.of(str(identity)) if identity else None))

    def _summarise(self, thread: Thread, began: str, ended: str) -> None:
        summary = Summary.of(self._runner.run(read_state(Caller(), thread)))
        for name, value in summary.columns(datetime.fromisoformat(ended)).items():
            setattr(thread, name, value)
        thread.status, thread.created_at = summary.status, datetime.fromisoformat(began)
        # A time to live counts from `updated_at`, and would delete an old thread on arrival.
        if thread.ttl_minutes is None:
            thread.updated_at = thread.state_updated_at
