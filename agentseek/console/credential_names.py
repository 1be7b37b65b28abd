"""Which names the admin takes for those of credentials. It goes by a name's last words.

What is kept out of storage is decided apart from this, in `agentseek.core.secrets`.
"""

import re
from functools import lru_cache

from agentseek.core.config import OwnKeys
from agentseek.core.errors import ConfigError
from agentseek.core.project import project

# These count even when run together with what comes before, as in `accesstoken`.
_CREDENTIAL = re.compile(
    "(token|secrets?|passwords?|passwd|passphrase|passcode|pwd|authorization|cookies?|credentials?"
    "|bearer|jwt|(api|access|auth|refresh)tokens|(db|smtp|user)pass"
    "|(api|access|private|secret|service|auth|license|signing|encryption|master|session|ssh"
    "|openai|anthropic|gemini|stripe)keys?)$"
)
# Paging tokens, and those of a language model.
_OTHER_TOKEN = re.compile(
    "(^| )(next|prev|previous|(next|prev)? ?(page|paging|pagination|continuation|cursor)"
    "|per|first|last|max|eos|bos|pad|stop) ?token$"
)
# Any other `..._key` is hidden, since no list could name every service.
_OTHER_KEY = re.compile(
    "(^| )(sort|partition|primary|foreign|range|hash|row|cache|idempotency|dedup|lookup|routing"
    "|object|s3|file|item|issue|project|input|output|state|memory|group|public|publishable) key$"
)
# Last words that say only which of several it is, or in what form.
_QUALIFIERS = re.compile(
    r"( ?\d| (v\d|value|string|str|text|hash|header|b64|base64|json|pem|data|raw|old|new"
    "|confirm|confirmation|prod|production|staging|dev|test|live))+$"
)
_LONGEST_NAME = 100


@lru_cache(maxsize=4096)
def names_a_credential(name: str) -> bool:
    words, own = _words(name[-_LONGEST_NAME:]), _own_keys()
    if any(_ends_with(words, shown) for shown in own.shown_names):
        return False
    if any(_ends_with(words, hidden) for hidden in own.hidden_names):
        return True
    words = _QUALIFIERS.sub("", words)
    if _OTHER_TOKEN.search(words) or _OTHER_KEY.search(words):
        return False
    return words.endswith(" key") or bool(_CREDENTIAL.search(words.replace(" ", "")))


def _own_keys() -> OwnKeys:
    try:
        return project().agentseek
    except ConfigError:
        # A host's admin can show rows before it has a `langgraph.json`. Its checks report that.
        return OwnKeys()


def _words(name: str) -> str:
    """`X-APIKey` gives `x api key`."""
    apart = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[^\W_]+", apart.lower()))


def _ends_with(words: str, name: str) -> bool:
    wanted, parts = _words(name).replace(" ", ""), words.split()
    return any("".join(parts[start:]) == wanted for start in range(len(parts)))
