"""Recognising credentials: by their names, by their known values, and by their shapes.

`cleared(value)` is for whatever is about to be stored or sent, other than a graph's state.
"""

from agentseek.core.secrets.clearing import cleared, cleared_error, cleared_traceback
from agentseek.core.secrets.known import also_known, set_known
from agentseek.core.secrets.names import holds_credential, is_credential, split_credentials
from agentseek.core.secrets.settings import (
    masked_options,
    masked_settings,
    names_with_masks,
    unmasked_settings,
)
from agentseek.core.secrets.spans import MASK

__all__ = [
    "MASK",
    "also_known",
    "cleared",
    "cleared_error",
    "cleared_traceback",
    "holds_credential",
    "is_credential",
    "masked_options",
    "masked_settings",
    "names_with_masks",
    "set_known",
    "split_credentials",
    "unmasked_settings",
]
