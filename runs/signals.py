"""How runs came out. A receiver gets `run`, with its `thread` loaded.

`runs.webhooks.receivers` calls them. This module imports no model, since a host may connect its
receivers while the models are still loading.
"""

from django.dispatch import Signal

# The run stopped at an interrupt or a breakpoint.
run_paused = Signal()
# The run ended in any other way. Its `status` says which.
run_ended = Signal()
