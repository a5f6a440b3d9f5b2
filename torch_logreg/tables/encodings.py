"""A text file's encoding."""

import codecs
import io
import re
from itertools import islice
from typing import IO

import chardet

from torch_logreg.core.errors import InputError

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "gb18030", "big5hkscs", "cp932", "cp949"]
# These have letters where Windows-1252 has £ and ¥, and chardet prefers a letter to a sign.
_WITHOUT_POUND_OR_YEN = ["cp1251", "cp1250"]
_PRICE = re.compile(rb"(?<![A-Za-z\x80-\xff])[\xa3\xa5] ?-?\d")
_SCANNED_MEBIBYTES = 1024


def find_encoding(file: IO[bytes], source: str, given: str | None) -> tuple[str, list[str]]:
    """The encoding, and a notice if it is a guess."""
    if given is not None:
        try:
            return codecs.lookup(given).name, []
        except LookupError:
            raise InputError(f"There is no encoding {given!r}. Check --encoding.") from None
    # Digits would drown the signal, so the sample is the lines that are not plain ASCII.
    blocks = islice(iter(lambda: file.read(2**20) + file.readline(2**20), b""), _SCANNED_MEBIBYTES)
    lines = (line for block in blocks if _is_telling(block) for line in io.BytesIO(block))
    if not (sample := b"".join(islice((line for line in lines if _is_telling(line)), 2000))):
        return "utf-8", []
    candidates = _ENCODINGS + _WITHOUT_POUND_OR_YEN * (not _PRICE.search(sample))
    encoding = chardet.detect(sample, include_encodings=candidates)["encoding"]
    if encoding is None:
        raise InputError(
            f"{source} is not text, a workbook or Parquet. If it is text, give --encoding."
        )
    notice = f"Read {source} as {encoding}. If its text looks wrong, give --encoding."
    return encoding, [] if encoding.lower().startswith("utf") else [notice]


def _is_telling(data: bytes) -> bool:
    return not data.isascii() or b"\0" in data
