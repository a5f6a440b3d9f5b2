"""When two spellings mean the same thing."""

import difflib
import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property

from torch_logreg.core.errors import InputError, listed

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)[.,]0{1,2}")
_INVISIBLE = re.compile("[\0\u200b\u200e\u200f\ufeff]")
_LONGEST_COMPARED = 200  # difflib takes time quadratic in the length


def tidy(text: str) -> str:
    """Without padding or invisible marks, and with a spreadsheet's `1.0` written as `1`."""
    text = " ".join(_INVISIBLE.sub("", text).split())
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else unicodedata.normalize("NFC", text)


def key(text: str) -> str:
    """Equal for spellings that differ only in case, padding or Unicode form."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


class Index:
    """Looks names up by their exact spelling, or else by their `key`."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(names)

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        alike: dict[str, list[str]] = {}
        for name in self.names:
            alike.setdefault(key(name), []).append(name)
        return alike

    def match(self, name: str) -> str | None:
        if name in self.names:
            return name
        if tidy(name) in self.names:
            return tidy(name)
        if len(alike := self._by_key.get(key(name), [])) > 1:
            raise InputError(f"{name!r} could be any of {listed([*map(repr, alike)])}.")
        return alike[0] if alike else None

    def find(self, name: str, missing: str) -> str:
        """The known spelling, or else an error that starts with `missing`."""
        if (found := self.match(name)) is not None:
            return found
        keys = [known for known in self._by_key if len(known) < _LONGEST_COMPARED]
        if nearest := difflib.get_close_matches(key(name), keys, n=1):
            raise InputError(f"{missing} {name!r}. Did you mean {self._by_key[nearest[0]][0]!r}?")
        raise InputError(f"{missing} {name!r}. It has: {listed(list(self.names), 15)}.")
