"""Knowing which keys a database needs, so that a process without one of them does not start."""

from agentseek.core.config.project import project
from agentseek.core.db.bridge import atomic
from agentseek.core.encryption.digests import DigestKey, projects_secret
from agentseek.core.encryption.errors import CannotOpen
from agentseek.core.encryption.models import KeyRecord
from agentseek.core.encryption.project import project_keyring
from agentseek.core.encryption.sealing import is_data_key, key_id_of, name_of
from agentseek.core.errors import ConfigError


def check_keys() -> None:
    """Synchronous. Raises ConfigError if a key is missing or wrong, and else records the newest."""
    keyring = project_keyring()
    records = {bytes(x.pk): x for x in KeyRecord.objects.filter(handler="")}
    if missing := ", ".join(sorted(map(name_of, records.keys() - keyring.configured.keys()))):
        cause = (
            "LANGGRAPH_AES_KEY is wrong, or an earlier key is not in LANGGRAPH_AES_FALLBACK_KEYS"
            if keyring.configured
            else "LANGGRAPH_AES_KEY is not set"
        )
        raise ConfigError(f"The database is encrypted with key {missing}, but {cause}.")
    keyring.former_names = {name for x in records.values() for name in x.sealed_names}
    if project().encryption:
        try:
            keyring.seals_without_context()
        except CannotOpen as error:
            cause = f"the key for what has no context is not to be had. {error}"
            raise project().error("encryption.path", cause) from None
    elif KeyRecord.objects.exclude(handler="").exists():
        advice = f"Put `encryption.path` back in {project().file.name}."
        raise ConfigError(f"The database is encrypted with a project's handlers. {advice}")
    if keyring.current and keyring.is_newest(keyring.current.id):
        names = sorted(keyring.sealed_names | keyring.former_names)
        with atomic():
            KeyRecord.objects.update_or_create(
                pk=keyring.current.id, defaults={"sealed_names": names}
            )
    try:
        projects_secret()
    except CannotOpen as error:
        raise ConfigError(f"The key of the database's digests cannot be read. {error}") from None


def recorded_keys() -> set[bytes]:
    """The keys of the settings without which no process starts."""
    return {bytes(x) for x in KeyRecord.objects.filter(handler="").values_list("pk", flat=True)}


def forget_keys_but(needed: set[bytes]) -> None:
    """After `rekey`: a process may start without any other key of the settings."""
    keyring = project_keyring()
    with atomic():
        for record in KeyRecord.objects.filter(handler=""):
            if (key_id := bytes(record.pk)) not in needed and not keyring.is_newest(key_id):
                record.delete()


def forget_former_names() -> None:
    """After `rekey` has brought every row's metadata in line with LANGGRAPH_AES_JSON_KEYS."""
    with atomic():
        names = sorted(project_keyring().sealed_names)
        KeyRecord.objects.filter(handler="").update(sealed_names=names)


def abandon_key(name: str) -> bool:
    """Let processes start without a key that is lost. False if the database knows no such key."""
    with atomic():
        for record in KeyRecord.objects.all():
            if not is_data_key(bytes(record.pk)) and str(record) == name:
                # The next start makes another, and what the old one keyed expires within a day.
                for pk, secret in DigestKey.objects.values_list("pk", "secret"):
                    if key_id_of(secret) == bytes(record.pk):
                        DigestKey.objects.filter(pk=pk).delete()
                record.delete()
                return True
    return False
