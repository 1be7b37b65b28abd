"""Values that a text gives under a credential's name: in JSON, YAML, code, a command or a URL."""

import re
from collections.abc import Iterator

from agentseek.core.secrets.names import holds_credential, is_credential
from agentseek.core.secrets.spans import Span

# A quote may be escaped, since the text may itself be inside a string.
_NAME = re.compile(
    r"""(?<![\w.-])(?:
        (?<=["'])(?P<quoted>[\w. -]{1,100}+)\\{0,7}["'](?:\s?(?::|=>)\s*|\]?[ ]?=(?!=)[ ]?)
      | (?P<plain>[\w.-]{1,100}+)(?:
            =(?![=>])
          | (?::[ ]?(?:str|SecretStr|Optional|Final)[\w|\[\] ]{0,20}?)?[ \t]*+:?=(?![=>])[ \t]*
          | (?P<colon>:(?![:/])[ \t]*)
        )
      | (?P<flag>--[\w-]{1,100}+)[ \t]+(?!-)
    )""",
    re.VERBOSE,
)
# Text that was cut short may lack the closing quote.
_QUOTED = re.compile(r"""[bfr]?(\\{0,7}["'])((?:(?!\1)(?:\\.|[^\n]))*+)""")
SCHEME = re.compile(r"(?:Bearer|Basic|Token|Bot) +", re.IGNORECASE)
# Code that says where a credential comes from, or what type it has, does not give it away.
_NO_VALUE = re.compile(
    r"""(?:null|None|[Tt]rue|[Ff]alse|str|string|SecretStr)(?![^\s,;)\]}])
      | [A-Za-z_][\w.]{0,100}(?:[(\[]\\{0,7}["']|\[\.\.\.\]|\([^\n)]{0,500}\)(?![^\s,;).]))
      | (?:os\.(?:environ|getenv)|process\.env|self|settings)[.(\[]
      | \$(?:[({]|[A-Z_]+(?![^\s,;&)"'\\]))""",
    re.VERBOSE,
)
_WORD = re.compile(r"""(?:(?!\\+["'n])[^\s,;&)\]}"'])+""")
_UNTIL_SPACE = re.compile(r"\S*[^\s,;]")
_UNTIL_QUOTE = re.compile(r"""(?:(?!\\+["'])[^\r\n"'])+""")
_LINE = re.compile(r"[^\r\n]+")
_LINE_START = re.compile(r"(?:\A|\n)([ \t]*)(?:- |export |> )?\Z")
_SUBSTITUTION = re.compile(r"`|\$\(")
# A semicolon may also part a header's cookies.
_COMMAND = re.compile(r" *(?:[`|<>]|\$\(|&[& ]|;(?! ?[\w.-]+=[^\s;]*+(?:;|$)))")
_STRING = re.compile(r""""[^"\n]*"|'[^'\n]*'""")
# Outside its strings, a block of data has no call, and no two words side by side.
_CODE = re.compile(r"\w\(|\w[ \t]+[\w/~.-]")
_BRACKET = re.compile(r"[][{}]")
_TEXT_IN_BLOCK = re.compile(r""":[ \t]*+[\\"']*+(?!null|None)[\d_-]*+[A-Za-z]""")
# Credentials with a place in a URL or a command, where no name is needed or a short one will do.
_BY_PLACE = (
    re.compile(r"""://[^\s/:"']{0,200}:([^\s/"']{1,500})@"""),
    re.compile(r"""https?://([^\s/:"'@?#]{1,500})(?::|:x-oauth-basic)?@"""),
    re.compile(r"""(?i)[?&](?:key|sig|(?:x-amz-|x-goog-)?signature|auth|appid)=([^\s&#"'\\)]+)"""),
    re.compile(r"""\s(?:-u|--user)[ =]["']?[^\s:"']{1,200}:(?![$/]|\d+\s)([^\s"']+)"""),
    re.compile(r"""Bearer +((?=[\w.~+/-]{0,100}\d)[\w.~+/-]{8,}=*)"""),
)


def address_spans(text: str) -> Iterator[Span]:
    """In a URL or a connection string. Prose, such as a prompt, is passed over."""
    # Most settings, such as a model's name, have none of these signs.
    has_sign = len(text) < 4000 and any(map(text.__contains__, ("@", "=", " ")))
    words = text.split(maxsplit=4) if has_sign else []
    if words and (len(words) <= 4 or all("=" in word for word in words)):
        yield from _values(text)


def named_spans(text: str) -> Iterator[Span]:
    """Each span ends before anything that could be a command, since an approver must see that."""
    for start, end in _values(text):
        is_quoted = text[start - 1] in "\"'" and text.startswith(text[start - 1], end)
        is_one_word = is_quoted and not re.search(r"\s", text[start:end])
        command = (_SUBSTITUTION if is_one_word else _COMMAND).search(text, start, end)
        yield start, command.start() if command else end


def _values(text: str) -> Iterator[Span]:
    if not any(sign in text for sign in (":", "=", "--", "Bearer")):
        return
    for pattern in _BY_PLACE:
        yield from (found.span(1) for found in pattern.finditer(text))
    position = 0
    while named := _NAME.search(text, position):
        name, position = named["quoted"] or named["plain"] or named["flag"], named.end()
        if is_credential(name):
            start, position = _value_after(named)
            yield start, position
        elif holds_credential(name, {"any": "text"}):
            start, end = _block_after(named)
            if _TEXT_IN_BLOCK.search(text, start, end):
                yield start, end
            position = end


def _value_after(named: re.Match[str]) -> Span:
    text, start = named.string, named.end()
    if quoted := _QUOTED.match(text, start):
        return quoted.span(2)
    if (block := _block_after(named))[1] > start:
        return block
    if scheme := SCHEME.match(text, start):
        start = scheme.end()
    if _NO_VALUE.match(text, start):
        return start, start
    value = _extent(named, bool(scheme)).match(text, start)
    return value.span() if value else (start, start)


def _extent(named: re.Match[str], has_scheme: bool) -> re.Pattern[str]:
    """How far a value without quotes goes. A header's or a YAML key's may hold spaces."""
    if has_scheme or not named["plain"]:
        return _WORD
    if _indentation(named) is not None:
        return _LINE if named["colon"] else _UNTIL_SPACE
    is_header = named["colon"] and named.string.endswith(("'", '"'), 0, named.start())
    return _UNTIL_QUOTE if is_header else _WORD


def _block_after(named: re.Match[str]) -> Span:
    """A value in brackets, or YAML's indented lines. It is empty if there is neither."""
    start, end = _brackets_or_lines(named)
    is_code = _CODE.search(SCHEME.sub("", _STRING.sub("''", named.string[start:end])))
    return (named.end(), named.end()) if is_code else (start, end)


def _brackets_or_lines(named: re.Match[str]) -> Span:
    text, start = named.string, named.end()
    if text.startswith(("{", "["), start):
        depth = 0
        for bracket in _BRACKET.finditer(text, start):
            depth += 1 if bracket[0] in "[{" else -1
            if not depth:
                return start, bracket.end()
        return start, len(text)
    if named["colon"] and (indentation := _indentation(named)) is not None:
        deeper = rf"\r?\n[ \t]{{{indentation + 1},}}+"
        lines = re.compile(rf"(?:[|>]-?)?{deeper}([^\r\n]*+(?:{deeper}[^\r\n]*+)*+)")
        if found := lines.match(text, start):
            return found.span(1)
    return start, start


def _indentation(named: re.Match[str]) -> int | None:
    """None unless the name begins its line."""
    found = _LINE_START.search(named.string, max(named.start() - 100, 0), named.start())
    return len(found[1]) if found else None
