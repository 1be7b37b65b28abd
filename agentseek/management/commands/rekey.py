from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from tqdm import tqdm

from agentseek.core.config.options import options
from agentseek.core.db import dialects
from agentseek.core.encryption import records
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import NO_SECRET, Key, is_data_key, name_of
from agentseek.management.base import command_errors, require_migrated, some
from agentseek.process.rekeying import Findings, count_rows, rekey, reset_default_assistants

_MOST_PASSES = 4


class Command(BaseCommand):
    help = "Encrypt all that is stored with the newest key, and say which keys are still needed."
    requires_system_checks: list[str] = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--abandon",
            metavar="KEY_ID",
            help="instead, let servers start without this key, which is lost",
        )

    def handle(self, *, abandon: str | None, **_: Any) -> None:
        with command_errors():
            require_migrated()
            if abandon:
                self._abandon(abandon)
            else:
                self._rekey()

    def _abandon(self, name: str) -> None:
        if not records.abandon_key(name):
            raise CommandError(f"The database needs no key {name!r}.")
        self.stdout.write(f"Servers now start without key {name}. What it sealed stays unreadable.")
        if count := reset_default_assistants(name):
            self.stdout.write(f"The settings of {some(count, 'default assistant')} were emptied.")

    def _rekey(self) -> None:
        if not project_keyring().seals:
            raise CommandError("There is no key. Set LANGGRAPH_AES_KEY, or `encryption.path`.")
        records.check_keys()
        problems = project_keyring().renew_data_keys()
        found, rewritten = Findings(), 0
        # Only a pass that has nothing to do shows that no server still writes with an old key.
        for number in range(1, _MOST_PASSES + 1):
            with tqdm(desc=f"Pass {number}", total=count_rows(), unit=" rows") as bar:
                found = rekey(bar.update)
            rewritten += found.rewritten
            if not found.rewritten:
                break
        else:
            problems.append("Rows keep needing it. Give every server the newest key.")
        dialects.erase_old_pages(options().database)
        self.stdout.write(f"Sealed {some(rewritten, 'row')} anew.")
        if not found.rewritten:
            records.forget_keys_but(set(filter(None, found.values)))
            if not (found.unreadable or found.keyless):
                records.forget_former_names()
        self._report_keys(found)
        problems += [
            f"{some(count, 'row')} of {table} cannot be opened, and stayed as before."
            for table, count in found.unreadable.items()
        ]
        problems += [
            f"{some(count, 'row')} of {table} stayed as before, since the handlers refuse the"
            " empty context. Set LANGGRAPH_AES_KEY for what has none."
            for table, count in found.keyless.items()
        ]
        if problems:
            raise CommandError("\n".join(problems))

    def _report_keys(self, found: Findings) -> None:
        keyring, recorded = project_keyring(), records.recorded_keys()
        used = {x for x in found.values if x and not is_data_key(x)} - {NO_SECRET.id}
        for key_id in sorted(used | keyring.configured.keys()):
            is_needed = key_id in used or key_id in recorded
            verdict = "still needed" if is_needed else "no longer needed"
            counted = some(found.values[key_id], "value")
            self.stdout.write(f"Key {name_of(key_id)} ({_source(key_id)}): {verdict}, {counted}.")
        if data_keys := [x for x in found.values if x and is_data_key(x)]:
            counted = some(len(data_keys), "data key")
            self.stdout.write(f"The handlers of `encryption.path`: still needed, for {counted}.")


def _source(key_id: bytes) -> str:
    given = options()
    named = {"LANGGRAPH_AES_KEY": given.langgraph_aes_key} | {
        f"number {number} of LANGGRAPH_AES_FALLBACK_KEYS": key
        for number, key in enumerate(given.langgraph_aes_fallback_keys, 1)
    }
    return next((name for name, key in named.items() if key and Key(key).id == key_id), "not given")
