"""The keys that come from SECRET_KEY, for what is sealed even if the project has no key."""

import hmac
import os

from django.conf import settings
from django.utils.encoding import force_bytes

from agentseek.core.auth.this_machine import is_loopback
from agentseek.core.config.options import options
from agentseek.core.config.project import is_standalone, project
from agentseek.core.encryption.keyring import Keyring
from agentseek.core.errors import ConfigError


def secret_keyring() -> Keyring:
    given = [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]
    keys = [hmac.digest(force_bytes(x), b"agentseek sealed values", "sha256") for x in given]
    return Keyring(keys[0], keys[1:])


def check_secret_key(database_host: str) -> None:
    """Raises ConfigError if the database would depend on a key that only this folder holds.

    Another container makes another such key, and so does this one's successor after a deploy.
    """
    is_made_here = is_standalone() and not os.environ.get("SECRET_KEY", "").strip()
    is_needed = not (options().dev or options().langgraph_aes_key or project().encryption)
    is_local = not database_host or database_host.startswith("/") or is_loopback(database_host)
    if is_made_here and is_needed and not is_local:
        raise ConfigError(
            "A database on another machine needs SECRET_KEY, which encrypts the credentials of"
            " threads that wait. Give every process the same one: the text of"
            " .agentseek/secret_key if you have served from this folder, or a long random one."
        )
