"""Recognising credentials: by their names, by their known values, and by their shapes.

`cleared(value)` is for whatever is about to be stored or sent, other than a graph's state.
"""

# ruff: noqa: F401 (the package exports these)
from agentseek.core.secrets.clearing import (
    cleared,
    cleared_and_cut,
    cleared_error,
    cleared_traceback,
    printed,
)
from agentseek.core.secrets.known import also_known, set_known
from agentseek.core.secrets.names import holds_credential, is_credential, split_credentials
from agentseek.core.secrets.settings import (
    masked_options,
    masked_settings,
    names_with_masks,
    unmasked_settings,
)
from agentseek.core.secrets.spans import MASK
