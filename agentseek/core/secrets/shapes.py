"""Tokens that their issuers have made recognisable, so that they need no name beside them."""

import re
from collections.abc import Iterator

from agentseek.core.secrets.spans import Span

_TOKEN = re.compile(
    r"""(?<![\w-])(?:
        (?:sk-|[sr]k_(?:live|test)_|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-
          |lsv2_|tvly-|gsk_|xai-|pplx-|pypi-AgE|ya29\.)
        # A digit tells a key from a placeholder, such as `sk-your-api-key-goes-here`.
        (?=[\w-]{0,60}\d)(?=[\w-]{0,60}[A-Za-z0-9]{12})[\w-]{20,}
      | (?:hf|npm)_[A-Za-z0-9]{34,}
      | (?:AKIA|ASIA)[A-Z0-9]{16}(?![\w+/])
      | AIza[\w-]{35}(?![\w+/-])
      | eyJ[\w-]{10,}+\.eyJ[\w-]{10,}+\.[\w-]{10,}
      | -----BEGIN[ A-Z]{1,20}PRIVATE\ KEY-----[\s\\]*+[\w+/=]{20}[\w+/=\s\\]*+
        (?:-----END[ A-Z]{1,40}-----)?
    )""",
    re.VERBOSE | re.ASCII,
)


def token_spans(text: str) -> Iterator[Span]:
    return (found.span() for found in _TOKEN.finditer(text))
