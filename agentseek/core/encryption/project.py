"""The keyring of this process's project, and those of savers that have a database of their own."""

from django.apps import apps

from agentseek.core.config.options import options
from agentseek.core.config.project import has_project, project
from agentseek.core.encryption.keyring import READABLE_NAMES, Keyring
from agentseek.core.errors import ConfigError
from agentseek.core.lifetime import resource

# By the alias of the saver's database.
own_keyrings: dict[str, Keyring] = {}


@resource
def project_keyring() -> Keyring:
    given = options()
    key, fallbacks = given.langgraph_aes_key, given.langgraph_aes_fallback_keys
    names = given.langgraph_aes_json_keys
    if refused := ", ".join(sorted(READABLE_NAMES.intersection(names))):
        raise ConfigError(f"LANGGRAPH_AES_JSON_KEYS: the server must be able to search {refused}.")
    # A project may use the saver alone, and so have no langgraph.json.
    if apps.is_installed("agentseek") and has_project() and project().encryption:
        # Imported here, since it needs the models.
        from agentseek.core.encryption.data_keys import DataKeyring

        return DataKeyring(project(), key, fallbacks, names)
    if names and not (key or fallbacks):
        raise ConfigError("LANGGRAPH_AES_JSON_KEYS needs LANGGRAPH_AES_KEY or `encryption.path`.")
    return Keyring(key, fallbacks, names)


def keyring_at(alias: str) -> Keyring:
    return own_keyrings.get(alias) or project_keyring()
