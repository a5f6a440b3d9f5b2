"""When two spellings mean the same thing."""

import difflib
import re
import unicodedata
from collections.abc import Sequence

from torch_logreg.core.errors import InputError, listed

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")


def tidy(text: str) -> str:
    """Without padding or invisible marks, and with a spreadsheet's `1.0` written as `1`."""
    text = " ".join(re.sub("[\0\u200b\u200e\u200f\ufeff]", "", text).split())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else unicodedata.normalize("NFC", text)


def key(text: str) -> str:
    """Equal for spellings that differ only in case, padding or Unicode form."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def match(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    alike = [known for known in names if key(known) == key(name)]
    if len(alike) > 1:
        raise InputError(f"{name!r} could be any of {listed([repr(known) for known in alike])}.")
    return alike[0] if alike else None


def find(name: str, names: Sequence[str], missing: str) -> str:
    """The spelling in `names`, or else an error that starts with `missing`."""
    if (found := match(name, names)) is not None:
        return found
    by_key = {key(known): known for known in names}
    if nearest := difflib.get_close_matches(key(name), by_key, n=1):
        raise InputError(f"{missing} {name!r}. Did you mean {by_key[nearest[0]]!r}?")
    raise InputError(f"{missing} {name!r}. It has: {listed(list(names), 15)}.")
