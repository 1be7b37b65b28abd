"""A fault of the server's own, once a response has begun and only its body can tell of one."""

import logging

logger = logging.getLogger("agentseek.api")


def report_failure(what: str, error: Exception) -> str:
    """Log the error. Returns a sentence for the client, which leaves the error's text out."""
    logger.error("%s failed", what, exc_info=error)
    return f"The server failed with {type(error).__name__}. See its log."
