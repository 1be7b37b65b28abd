"""Putting the real values back into an operator's edit of what the admin showed."""

import json
import re
from itertools import pairwise
from typing import Any

from agentseek.console.shared.redaction import hidden_spans, redacted
from agentseek.core.db.fields import same_json
from agentseek.core.encoding import dumps
from agentseek.core.errors import Invalid
from agentseek.core.secrets import MASK
from agentseek.core.secrets.clearing import credential_spans
from agentseek.core.secrets.spans import masked, merged
from agentseek.core.secrets.spellings import shared_length
from threads.messages import parsed_json

_MISPLACED = (
    f"It is unclear which value {MASK} stands for. Type the real value, or leave {MASK} under its "
    "key and beside the words that it had around it."
)
_EXPOSED = (
    f"The value behind {MASK} would be shown after this edit. Keep the name before it and the "
    "space after it, or type the real value."
)
_WORD = re.compile(r"[\w-]+")
_WORDS_COMPARED = 20
# The words before a mask and the words after it, each nearest first.
_Surroundings = tuple[list[str], list[str]]


def restored(edited: Any, original: Any) -> Any:
    """An edit of `redacted(original)`, with the real values where it left the masks.

    Raises Invalid for a mask unless it is certain which value that stands for.
    """
    return _restored(edited, redacted(original), original)


def has_mask(value: Any) -> bool:
    return MASK.encode() in dumps(value)


def _restored(edited: Any, shown: Any, original: Any) -> Any:
    if same_json(edited, shown):
        return original
    if not has_mask(edited):
        return edited
    if isinstance(edited, dict) and isinstance(shown, dict):
        return {k: _restored(item, shown.get(k), original.get(k)) for k, item in edited.items()}
    if isinstance(edited, list) and isinstance(shown, list):
        return _restored_list(edited, shown, original)
    if isinstance(edited, str) and isinstance(original, str) and MASK in shown:
        return _restored_text(edited, shown, original)
    raise Invalid(_MISPLACED)


def _restored_list(edited: list[Any], shown: list[Any], originals: list[Any]) -> list[Any]:
    """An item is known by its content, since its position changes when others come or go."""
    new, old = _contents(edited), _contents(shown)
    changed = [n for n, item in enumerate(edited) if has_mask(item) and new[n] not in old]
    if len(new) == len(old) and len(changed) <= 1 and all(edited[n] != MASK for n in changed):
        others = (n for n in range(len(new)) if n not in changed)
        if all(new[n] == old[n] for n in others if has_mask([edited[n], shown[n]])):
            # Every other item with a mask is in its place, so the changed one must be too.
            return [_restored(*row) for row in zip(edited, shown, originals, strict=True)]
    result = []
    for item, content in zip(edited, new, strict=True):
        alike = [real for seen, real in zip(old, originals, strict=True) if seen == content]
        if has_mask(item) and not (alike and all(same_json(x, alike[0]) for x in alike)):
            raise Invalid(_MISPLACED)
        result.append(alike[0] if has_mask(item) else item)
    return result


def _contents(items: list[Any]) -> list[str]:
    """A bare mask is known by the item before it, such as `--token`."""
    pairs = ([before, x] if x == MASK else [x] for before, x in pairwise([None, *items]))
    return [json.dumps(pair, sort_keys=True) for pair in pairs]


def _restored_text(edited: str, shown: str, original: str) -> str:
    if shown == MASK and masked(original, hidden_spans(original)) != MASK:
        # The value's key hides the whole value, and will go on doing so.
        return edited.replace(MASK, original)
    if shown == original:
        # The original text held the mask's word already.
        return edited
    parsed = [parsed_json(text) for text in (edited, shown, original)]
    if not any(isinstance(value, str) for value in parsed):
        return json.dumps(_restored(*parsed), ensure_ascii=False)
    values = _values_behind(shown, original)
    old, new = _surroundings(shown), _surroundings(edited)
    result, *rest = edited.split(MASK)
    places = []
    for number, (around, after) in enumerate(zip(new, rest, strict=True)):
        value = _value_for(around, old, values, number if len(new) == len(old) else None)
        places += [(len(result), len(result) + len(value))] if value != MASK else []
        result += value + after
    hidden = merged(hidden_spans(result))
    is_covered = (any(a <= start and end <= b for a, b in hidden) for start, end in places)
    if not all(is_covered):
        raise Invalid(_EXPOSED)
    return result


def _values_behind(shown: str, original: str) -> list[str]:
    """The real value of each mask. A mask that was in the original already stands for itself."""
    written = [found.span() for found in re.finditer(re.escape(MASK), original)]
    # What a user or a model said was masked by fewer rules.
    for spans in (hidden_spans(original), credential_spans(original)):
        if masked(original, spans + written) == shown:
            return [original[start:end] for start, end in merged(spans + written)]
    raise Invalid(_MISPLACED)


def _surroundings(text: str) -> list[_Surroundings]:
    gaps = pairwise(_WORD.findall(part) for part in text.split(MASK))
    return [(before[::-1][:_WORDS_COMPARED], after[:_WORDS_COMPARED]) for before, after in gaps]


def _value_for(
    around: _Surroundings, old: list[_Surroundings], values: list[str], place: int | None
) -> str:
    """The value of the old mask which fits best on both sides. `place` settles a tie."""
    shared = [tuple(map(shared_length, around, one)) for one in old]
    most = max(before for before, _ in shared), max(after for _, after in shared)
    best = [n for n, fit in enumerate(shared) if fit == most]
    if place is not None and place in best:
        return values[place]
    candidates = {values[n] for n in best} or set(values)
    if len(candidates) > 1:
        raise Invalid(_MISPLACED)
    return candidates.pop()
