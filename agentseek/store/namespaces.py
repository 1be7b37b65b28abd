"""Namespaces as bytes that sort as their tuples do, whatever the database's collation."""

from urllib.parse import unquote

from agentseek.core.labels import namespace_label

Namespace = tuple[str, ...]

WILDCARD = "*"
# The first label of every user's home.
USERS = "users"


def home_of(identity: str) -> tuple[str, str]:
    return USERS, namespace_label(identity)


def labels_of(identity: str) -> set[str]:
    """The labels that stand for a user: the escaped identity, and the plain one if it is legal."""
    # The plain `a%40b` is the escaped identity of another user, `a@b`.
    is_usable = "." not in identity and "\0" not in identity and unquote(identity) == identity
    return {namespace_label(identity), identity if is_usable else ""} - {""}


def names(namespace: Namespace, identity: str) -> bool:
    return not labels_of(identity).isdisjoint(namespace)


def to_path(namespace: Namespace) -> bytes:
    """Each label ends in NUL, which no label holds and which sorts before every character."""
    return b"".join(label.encode() + b"\0" for label in namespace)


def from_path(path: bytes | memoryview) -> Namespace:
    return tuple(bytes(path).decode().split("\0")[:-1])


def path_after(prefix: Namespace) -> bytes:
    """The lowest path above all that begin with the prefix. UTF-8 never holds the byte FF."""
    return to_path(prefix) + b"\xff"
