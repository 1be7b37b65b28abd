"""Names of users, tenants and models, as columns and namespaces hold them."""

from hashlib import sha256
from urllib.parse import quote

from agentseek.core.encoding import column_text

_LABEL_LENGTH = 255
# The maker of a row that an earlier release stored, if nothing tells who. Such rows are shared.
UNKNOWN_MAKER = "(unknown)"


def label(text: str) -> str:
    """A tenant's, a user's or a model's name, in a form that an indexed column can hold."""
    clean = column_text(text)
    if len(clean) <= _LABEL_LENGTH and clean != UNKNOWN_MAKER:
        return clean
    return f"{clean[: _LABEL_LENGTH - 17]}…{sha256(clean.encode()).hexdigest()[:16]}"


def namespace_label(name: str) -> str:
    """A name as one label of a store's namespace, which holds no period, and where `*` is any."""
    return quote(name, safe="").replace(".", "%2E")
