"""Dates as people write them, as days since 1 January 1970."""

from dataclasses import dataclass

import polars as pl

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_WEEKDAY = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_TIME = (
    r"(?:,? |t)(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d(?:\.\d+)?))? ?(?<half>[ap]m)? ?"
    r"(?:z|utc|gmt|(?<zone>[+-]\d\d):?(?<zone_minutes>\d\d)?)?$"
)
_YEAR = r"(?<year>\d{4}|\d\d)"
_PLAIN_FORMS = [
    r"(?<year>\d{4})[-/.年] ?(?<month>\d\d?)[-/.月] ?(?<day>\d\d?)日?",
    r"(?<day>\d\d?)\. ?(?<month>\d\d?)\. ?(?<year>\d{4})",  # nobody puts the month first with dots
    r"(?<day>\d\d)\.(?<month>\d\d)\.(?<year>\d\d)",
    rf"(?<day>\d\d?)(?:st|nd|rd|th|\.)?[- /]?(?<month>{_MONTH})[- /,]*{_YEAR}",
    rf"(?<month>{_MONTH})[- /](?<day>\d\d?)(?:st|nd|rd|th)?[- /,]+{_YEAR}",
]
_DAY_FIRST = rf"(?<day>\d\d?)[-/](?<month>\d\d?)[-/]{_YEAR}"
_MONTH_FIRST = rf"(?<month>\d\d?)[-/](?<day>\d\d?)[-/]{_YEAR}"


@dataclass(frozen=True)
class Readings:
    """Each cell in both orders; null where it is no date in that one."""

    day_first: pl.Series
    month_first: pl.Series


def read_dates(cells: pl.Series) -> Readings:
    text = pl.lit(cells).str.to_lowercase().str.replace(_WEEKDAY, "")
    parts = pl.select(date=text.str.replace(_TIME, ""), time=text.str.extract_groups(_TIME))
    plain = pl.coalesce([_days(form) for form in _PLAIN_FORMS])
    found = parts.select(
        day_first=plain.fill_null(_days(_DAY_FIRST)) + _share_of_day(),
        month_first=plain.fill_null(_days(_MONTH_FIRST)) + _share_of_day(),
    )
    return Readings(found["day_first"], found["month_first"])


def _days(form: str) -> pl.Expr:
    parts = pl.col("date").str.extract_groups(f"^{form}$").struct
    numbered = {name: str(at + 1) for at, name in enumerate(_MONTHS)}
    month = parts.field("month").str.head(3).replace(numbered)
    year = parts.field("year").cast(pl.Int32, strict=False)
    year = pl.when(year < 69).then(year + 2000).when(year < 100).then(year + 1900).otherwise(year)
    written = pl.format("{}-{}-{}", year, month, parts.field("day"))
    return written.str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32)


def _share_of_day() -> pl.Expr:
    time = pl.col("time").struct

    def part(name: str) -> pl.Expr:
        return time.field(name).cast(pl.Float64, strict=False).fill_null(0)

    on_a_dial = part("hour") % 12 + 12 * (time.field("half") == "pm")
    hour = pl.when(time.field("half").is_null()).then(part("hour")).otherwise(on_a_dial)
    zone = 60 * part("zone") + part("zone_minutes") * (1 - 2 * (part("zone") < 0))
    return (60 * hour + part("minute") - zone + part("second") / 60) / 1440
