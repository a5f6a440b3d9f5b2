"""A table's columns of sentences: their vocabulary, and how often each row has each word."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_logreg.core.errors import InputError
from torch_logreg.core.ranks import Ranks
from torch_logreg.data.spool import stored
from torch_logreg.tables.columns import ColumnReader
from torch_logreg.terms.columns import TextColumn
from torch_logreg.terms.text import MIN_ROWS_OF_A_WORD, count_words, letters_without_spaces

if TYPE_CHECKING:
    from torch_logreg.tables.usable import UsableRows

MAX_WORDS = 100_000
_SHARE_FOR_CHARACTERS = 0.2  # of the letters
_GLIMPSED_CELLS, _GLIMPSED_LETTERS = 2000, 200


@dataclass(frozen=True)
class Sentences:
    """The kind of a column that is named in `text`."""


def read_sentences(reader: ColumnReader, name: str) -> np.ndarray:
    """An empty cell is a sentence without words, and not a missing value."""
    return np.array(reader.text(name).fill_null("").to_list(), object)


def with_words_counted(
    pieces: "Iterable[UsableRows]", name: str, streamed: bool, ranks: Ranks
) -> "tuple[Iterable[UsableRows], TextColumn]":
    """As a category's levels are, the vocabulary is listed first. A fold gives no weight to a word
    that its own rows hardly have, which comes to the same as learning a vocabulary from them."""

    def glimpse(cells: np.ndarray) -> str:
        return "".join(c[:_GLIMPSED_LETTERS] for c in cells[:: len(cells) // _GLIMPSED_CELLS + 1])

    letters = (letters_without_spaces(glimpse(piece.columns[name])) for piece in pieces)
    unspaced, total = ranks.merge(letters, np.add)
    unit = "characters" if unspaced > _SHARE_FOR_CHARACTERS * total else "words"

    rows_with: Counter[str] = Counter()

    def counted(piece: "UsableRows") -> "tuple[UsableRows, Any, list[str]]":
        counts, words = count_words(piece.columns[name].tolist(), unit)
        rows_with.update(dict(zip(words, np.bincount(counts.indices).tolist())))
        return replace(piece, columns=piece.columns | {name: piece.rows}), counts, words

    by_own_words = stored(map(counted, ranks.working(pieces)), streamed)
    rows_with = ranks.merge([rows_with], Counter.__add__)
    common = sorted((-n, word) for word, n in rows_with.items() if n >= MIN_ROWS_OF_A_WORD)
    if not (vocabulary := sorted(word for _, word in common[:MAX_WORDS])):
        raise InputError(f"No word is in two rows of the text column {name!r}.")
    place = {word: at for at, word in enumerate(vocabulary)}

    def renumbered(piece: "UsableRows", counts: Any, words: list[str]) -> "UsableRows":
        places = np.array([place.get(word, -1) for word in words], np.int32)
        kept = counts[:, places >= 0]
        parts = kept.data, places[places >= 0][kept.indices], kept.indptr
        return replace(
            piece, columns=piece.columns | {name: type(kept)(parts, (len(piece.y), len(place)))}
        )

    pieces = stored((renumbered(*each) for each in by_own_words), streamed)
    return pieces, TextColumn(name, unit, vocabulary)
