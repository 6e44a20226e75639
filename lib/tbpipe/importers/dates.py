"""Parse the date formats that occur in users' tables."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache

_TIME = re.compile(r"[ T]\d\d?:\d\d.*")
_DATE_LIKE = re.compile(r"\d{8}|\w{1,9} \w{1,9} \d{1,4}")
_UNAMBIGUOUS_FORMATS = ("%Y%m%d", "%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")


@cache
def parse_date(text: str, day_first: bool) -> str | None:
    """Return `text` as YYYYMMDD, or None if it is not a date. `day_first` disambiguates dates such as 01/02/2024."""
    if re.fullmatch(r"[2-6]\d{4}", text):  # A spreadsheet serial date, in a cell that lost its format.
        return (datetime(1899, 12, 30) + timedelta(int(text))).strftime("%Y%m%d")
    normalized_text = " ".join(re.split(r"[\s./,-]+", _TIME.sub("", text))).strip()
    if _DATE_LIKE.fullmatch(normalized_text):
        day_month_format = "%d %m" if day_first else "%m %d"
        for date_format in (*_UNAMBIGUOUS_FORMATS, f"{day_month_format} %Y", f"{day_month_format} %y"):
            with suppress(ValueError):
                return datetime.strptime(normalized_text, date_format).strftime("%Y%m%d")
    return None
