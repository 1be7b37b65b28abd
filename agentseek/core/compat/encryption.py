"""The parts of `langgraph_sdk.Encryption` that it keeps for a server."""

from typing import Any

from agentseek.core.compat.parts import Feature, optional

Encryption = optional("langgraph_sdk:Encryption")
EncryptionContext = optional("langgraph_sdk:EncryptionContext")

_SLOTS = {
    "encrypt.blob": "_blob_encryptor",
    "decrypt.blob": "_blob_decryptor",
    "encrypt.json": "_json_encryptor",
    "decrypt.json": "_json_decryptor",
    "context": "_context_handler",
}

ENCRYPTION = Feature(
    "Encrypting with a project's handlers",
    "langgraph-sdk",
    "0.3.3",
    EncryptionContext is not None and all(hasattr(Encryption, x) for x in _SLOTS.values()),
)


def handlers_of(encryption: Any) -> dict[str, Any]:
    """The handlers that the project has given, by the names of their decorators."""
    return {name: found for name, slot in _SLOTS.items() if (found := getattr(encryption, slot))}
