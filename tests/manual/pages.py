"""Reading the manual, so that tests run what it says."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def text_of(page):
    return (ROOT / page).read_text()


def section(page, heading):
    """The text from a heading to the next, which is not a comment in a code block."""
    pattern = rf"^#+ {re.escape(heading)}\n((?:```.*?```\n|[^\n]*\n)*?)(?=#+ |\Z)"
    return re.search(pattern, text_of(page), re.MULTILINE | re.DOTALL)[1]


def code_in(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
