"""The TF-IDF terms of a column of sentences. scikit-learn's vectoriser splits and counts."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_logreg.terms.columns import TextColumn
from torch_logreg.terms.term import Columns, Entries, Term, Values

MIN_ROWS_OF_A_WORD = 2

# Two or more letters or digits. Python does not take accents or Indic vowel signs for those.
_WORD = r"[\w\u0300-\u036f\u064b-\u065f\u0900-\u0963\u0966-\u0dff]{2,}"
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
_WITHOUT_SPACES = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


@dataclass(frozen=True)
class TfIdf(Term):
    """`(1 + log(count)) * idf` for each word, scaled so that a row has length one."""

    kind = "tf-idf"
    column: str

    @property
    def entries_per_row(self) -> int:
        return 0  # their number varies, so they come from `matrix`

    def text(self, columns: Columns) -> TextColumn:
        column = columns[self.column]
        assert isinstance(column, TextColumn)
        return column

    def names(self, columns: Columns) -> list[str]:
        return [f"{self.column}[{word}]" for word in self.text(columns).vocabulary]

    def transform(self, columns: Columns, values: Values) -> Entries:
        return Entries(0, 0.0)

    def matrix(self, columns: Columns, values: Values) -> Any:
        from sklearn.preprocessing import normalize

        matrix: Any = values[self.column].astype(np.float64)
        matrix.data = (1 + np.log(matrix.data)) * np.array(self.text(columns).idf)[matrix.indices]
        matrix.eliminate_zeros()
        return normalize(matrix, copy=False)

    def sources(self, columns: Columns) -> Iterator[tuple[int, str, float]]:
        return ((at, self.column, 1.0) for at in range(len(self.text(columns).vocabulary)))


def count_words(
    cells: Sequence[str], unit: str, vocabulary: list[str] | None = None
) -> tuple[Any, list[str]]:
    """A sparse matrix with a column for each word of the vocabulary, or else each that occurs."""
    import scipy.sparse
    from sklearn.feature_extraction.text import CountVectorizer

    splitting = {"token_pattern": _WORD} if unit == "words" else {"analyzer": "char"}
    counter = CountVectorizer(
        preprocessor=_folded, ngram_range=(1, 2), vocabulary=vocabulary, dtype=np.int32, **splitting
    )
    if vocabulary is None and not any(map(counter.build_analyzer(), cells)):
        return scipy.sparse.csr_array((len(cells), 0), dtype=np.int32), []
    counts = scipy.sparse.csr_array(counter.fit_transform(cells))
    return counts, vocabulary or counter.get_feature_names_out().tolist()


def letters_without_spaces(text: str) -> np.ndarray:
    """How many are of a script that does not part its words, and how many there are in all."""
    return np.array([len(_WITHOUT_SPACES.findall(text)), sum(map(str.isalpha, text))])


def inverse_document_frequency(rows_with_word: np.ndarray, n_rows: float) -> list[float]:
    idf = 1 + np.log((1 + n_rows) / (1 + rows_with_word))
    return (idf * (rows_with_word >= MIN_ROWS_OF_A_WORD)).tolist()


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()
