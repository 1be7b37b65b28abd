"""What differs between releases of OpenTelemetry. This needs the extra `otel`."""

import logging
from functools import cache

from opentelemetry.attributes import BoundedAttributes


@cache
def takes_structured_attributes() -> bool:
    """Whether a span's attribute may be a mapping. Older releases drop one, with a warning."""
    logger = logging.getLogger("opentelemetry.attributes")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        return "probe" in BoundedAttributes(attributes={"probe": {"nested": True}})
    finally:
        logger.disabled = was_disabled
