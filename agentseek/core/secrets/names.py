"""Telling credentials from settings, by name. Storage, logs and the admin all go by these rules."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from agentseek.core.config.project import chosen_project

_LONGEST_NAME = 100
_SERVICES = (
    "(openai|anthropic|gemini|google|azure|aws|github|gitlab|slack|stripe|tavily|hf|huggingface"
    "|discord|telegram|notion|jira)"
)
# Words that count anywhere in a name, as in `api_key_openai`, even when run together with others.
_ANYWHERE = re.compile(
    r"secret(?!ar|e|ion|ive)|pass ?(word(?!less)|wd|phrase|code)|credential(?!ing)|authorization"
    r"|\b(bearer|jwt|cookies?)\b|(api|access|auth|refresh|bot) ?tokens?\b"
    r"|(api|access|private|service|auth|license|signing|encryption|master|ssh) ?key(?!word|board)"
    rf"|\b(token|key)s? (for )?{_SERVICES}\b|\b{_SERVICES} ?(tokens|keys?|pat)$"
)
# Words that count only at a name's end: `token_counter` and `key_points` are settings.
_AT_THE_END = re.compile(
    r"(token|cookies?|pwd|bearer|jwt|sessionkey|basic auth|(db|smtp|user) ?pass| key)$"
)
# Last words that say only which of several credentials is meant, or in what form.
_QUALIFIERS = re.compile(
    r"( ?\d| (v\d|value|string|str|text|hash|header|b64|base64|json|pem|data|raw|old|new"
    "|confirm|confirmation|prod|production|staging|dev|test|live))+$"
)
# Last words that make a name a fact about a credential, or the name of an error or a file.
_ABOUT_ONE = re.compile(
    " (policy|type|kind|name|label|hint|prompt|field|file|path|dir|env|var|length|limit|count|usage"
    "|budget|ttl|timeout|expiry|at|status|mode|method|scheme|scopes?|algorithm|issuer|audience"
    "|endpoint|provider|manager|required|enabled|flavou?r|consent|banner|domain"
    "|error|exception|py|js|ts|md)$"
    "|(authorization|token|reset) ur[il]$"
)
# Paging tokens, those of a language model, and those that an error's message speaks of.
_OTHER_TOKEN = re.compile(
    "(^| )(next|prev|previous|(next|prev)? ?(page|paging|pagination|continuation|cursor)"
    "|per|first|last|max|eos|bos|pad|unk|sep|cls|mask|stop|start|end|special"
    "|invalid|expired|unexpected) ?tokens?$"
)
# Any other `..._key` is a credential, since no list could name every service.
_OTHER_KEY = re.compile(
    "(^| )(sort|partition|primary|foreign|range|hash|row|cache|idempotency|dedup|lookup|routing"
    "|object|s3|file|item|issue|project|input|output|state|memory|group|public|publishable"
    "|messages?|history|text|content|context|metadata|id|index|doc|document|source|question|answer"
    "|query|result|response|summary|prompt|template|config|namespace|thread|conversation|topic"
    "|field|column|filter|order|join|shard|unique|parent|record|node|step|task|route|flag|feature"
    "|locale|language|translation|label|name|title|type|category|image|vector|embedding"
    "|missing|unknown|duplicate) key$"
)


def is_credential(name: str) -> bool:
    words = _words(name[-_LONGEST_NAME:])
    # Not `project()`: a saver works without one, and reading one logs, which comes back here.
    config = chosen_project()
    if config and (config.agentseek.shown_names or config.agentseek.hidden_names):
        if any(_ends_with(words, shown) for shown in config.agentseek.shown_names):
            return False
        if any(_ends_with(words, hidden) for hidden in config.agentseek.hidden_names):
            return True
    return _name_a_credential(words)


def holds_credential(name: str, value: Any) -> bool:
    """As `is_credential`, but `tokens` counts too if it maps names to text, and not to counts."""
    if is_credential(name):
        return True
    is_plural = isinstance(value, Mapping) and name.lower().endswith("tokens")
    return is_plural and is_credential(name[:-1]) and any(type(x) is str for x in value.values())


def split_credentials(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings that may be stored, and the credentials. A doubtful setting is stored."""
    hidden = {
        name: value
        for name, value in settings.items()
        if not isinstance(value, int | float | None)
        if holds_credential(name, value) and not _is_some_key(name)
    }
    return {name: value for name, value in settings.items() if name not in hidden}, hidden


def _is_some_key(name: str) -> bool:
    """Whether only the name's last word, `key`, speaks for a credential."""
    words, config = _words(name[-_LONGEST_NAME:]), chosen_project()
    if config and any(_ends_with(words, hidden) for hidden in config.agentseek.hidden_names):
        return False
    words = _QUALIFIERS.sub("", words)
    return words.endswith(" key") and not _ANYWHERE.search(words)


@lru_cache(maxsize=4096)
def _name_a_credential(words: str) -> bool:
    words = _QUALIFIERS.sub("", words)
    if _ABOUT_ONE.search(words):
        return False
    if _ANYWHERE.search(words):
        return True
    is_other = _OTHER_TOKEN.search(words) or _OTHER_KEY.search(words)
    return bool(_AT_THE_END.search(words)) and not is_other


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    """`X-APIKey` gives `x api key`."""
    apart = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return " ".join(re.findall(r"[^\W_]+", apart.lower()))


def _ends_with(words: str, name: str) -> bool:
    wanted, parts = _words(name).replace(" ", ""), words.split()
    return any("".join(parts[start:]) == wanted for start in range(len(parts)))
