"""Putting a patient's visits in the order of time, from the names that people give them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from monai_ext.errors import InputError
from monai_ext.terminal import notify

_NUMBER = r"\d+(?:[.,]\d+)?"
_BASELINE = re.compile(r"base ?line|bl|pre([ _-]?(treatment|therapy|op))?")
_DAYS = {"d|days?": 1.0, "w|wks?|weeks?": 7.0, "m|mos?|months?": 365.25 / 12, "y|yrs?|years?": 365.25}
_NAMED_MONTHS = [form.replace("%b", name) for form in ("%d %b %Y", "%b %d %Y", "%b %Y") for name in ("%b", "%B")]
_PLAIN_DATES = ["%Y %m %d", "%Y %m", "%Y %b %d", "%d %b %y", *_NAMED_MONTHS]
_READINGS = (["%d %m %Y", "%d %m %y"], ["%m %d %Y", "%m %d %y"])
"""Of 03/04/2020. One of them holds for a whole table."""
_TIME_OF_DAY = re.compile(r"[t ](\d\d?):(\d\d)(?::\d\d(?:\.\d+)?)? ?([ap]m)?(?:z|[+-]\d\d:?\d\d)?$")


class Timeline(NamedTuple):
    """A patient's visits, earliest first, and the days since the first if their names tell them."""

    names: list[str]
    days: list[float] | None = None


def timelines(visits: Mapping[str, Sequence[str]], table: str) -> dict[str, Timeline]:
    """Order each patient's visits, given in the order of the rows.

    Raises:
        InputError: for two visits at one time, and for dates whose order depends on how they are read.
    """
    names = {name for own in visits.values() for name in own}
    readings = [{name: day for name in names if (day := _day(name, forms)) is not None} for forms in _READINGS]
    dated = set[str]().union(*readings)
    if not (fitting := [reading for reading in readings if len(reading) == len(dated)]):
        raise InputError(f"{table}: some dates have the day first and some the month; write them as 2024-12-31")
    lines, unordered = {}, []
    for patient, own in visits.items():
        where = f"{table}: patient {patient}"
        for name, count in Counter(own).items():
            if count > 1:
                raise InputError(f"{where} has two rows for the visit {name}")
        line = _by_dates(own, fitting, where) if dated.intersection(own) else _by_numbers(own, where)
        lines[patient] = line or Timeline(sorted(own, key=lambda name: not _is_baseline(name)))
        if line is None and sum(not _is_baseline(name) for name in own) > 1:
            unordered.append(patient)
    if unordered:
        example = ", ".join(lines[unordered[0]].names)
        notify(f"{table}: where the visits' names tell no order, that of the rows holds, as in: {example}")
    return lines


def _by_dates(names: Sequence[str], readings: list[dict[str, float]], where: str) -> Timeline:
    for name in names:
        if name not in readings[0] and not _is_baseline(name):
            raise InputError(f"{where} has dates, but the visit {name} is none; write dates as 2024-12-31")
    first, *others = (_sorted(names, reading, where, are_days=True) for reading in readings)
    if any(other.names != first.names for other in others):
        raise InputError(
            f"{where}: the order of {', '.join(names)} depends on whether the day or the month comes first; "
            "write dates as 2024-12-31"
        )
    return first if all(other.days == first.days for other in others) else Timeline(first.names)


def _by_numbers(names: Sequence[str], where: str) -> Timeline | None:
    """By durations, such as `6 weeks`, or by the number in names that are otherwise alike, such as `visit 10`."""
    later = [name for name in names if not _is_baseline(name)]
    durations = {name: days for name in later if (days := _duration(name)) is not None}
    if len(durations) == len(later):
        is_before_all = all(days > 0 for days in durations.values())
        baselines = {name: 0.0 for name in names if name not in later and is_before_all}
        return _sorted(names, durations | baselines, where, are_days=True)
    if all(re.fullmatch(rf"[-+]?{_NUMBER}", name) for name in later):
        return _sorted(names, {name: _value(name) for name in later}, where)
    parts = {name: re.fullmatch(rf"(\D*)({_NUMBER})(\D*)", name.casefold()) for name in later}
    numbered = {name: found for name, found in parts.items() if found}
    words = {re.sub(r"[\W_]|^(st|nd|rd|th)\b", "", found[1] + found[3]) for found in numbered.values()}
    if len(numbered) < len(later) or len(words) > 1:
        return _by_leading_numbers(names, later, where)
    return _sorted(names, {name: _value(found[2]) for name, found in numbered.items()}, where)


def _by_leading_numbers(names: Sequence[str], later: Sequence[str], where: str) -> Timeline | None:
    """Such as `1_before`, `2_after`, or `V2 (week 6)`."""
    parts = {name: re.match(r"([a-z]*)[ _-]?(\d+)", name.casefold()) for name in later}
    numbers = {name: float(found[2]) for name, found in parts.items() if found}
    is_alike = len({found[1] for found in parts.values() if found}) == 1 and len(set(numbers.values())) == len(later)
    return _sorted(names, numbers, where) if is_alike else None


def _sorted(names: Sequence[str], times: Mapping[str, float], where: str, are_days: bool = False) -> Timeline:
    """A name without a time is the baseline."""
    at: dict[float, str] = {}
    for name in names:
        if (other := at.setdefault(times.get(name, -float("inf")), name)) != name:
            raise InputError(f"{where}: the visits {other} and {name} are at the same time")
    has_days = are_days and all(name in times for name in names)
    return Timeline([at[time] for time in sorted(at)], [time - min(at) for time in sorted(at)] if has_days else None)


def _is_baseline(name: str) -> bool:
    return bool(_BASELINE.fullmatch(name.casefold()))


def _value(number: str) -> float:
    return float(number.replace(",", "."))


def _duration(name: str) -> float | None:
    """In days."""
    for unit, days in _DAYS.items():
        forms = rf"([-+]?{_NUMBER})[ _-]?(?:{unit})|(?:{unit})(?:[ _]|-(?=\d))?(-?{_NUMBER})"
        if found := re.fullmatch(forms, name.casefold().removeprefix("ses-")):
            return _value(found[1] or found[2]) * days
    return None


def _day(name: str, ambiguous: Sequence[str]) -> float | None:
    """The number of a date's day, with any time of day as a fraction."""
    text, hours = name.casefold().removeprefix("ses-"), 0.0
    if time := _TIME_OF_DAY.search(text):
        hour = int(time[1]) % 12 + 12 * (time[3] == "pm") if time[3] else int(time[1])
        text, hours = text[: time.start()], hour + int(time[2]) / 60
    if digits := re.fullmatch(r"(\d{8})(\.0)?", text):
        packed = digits[1]
        texts = [f"{packed[:4]} {packed[4:6]} {packed[6:]}", f"{packed[:2]} {packed[2:4]} {packed[4:]}"]
    else:
        texts = [] if re.fullmatch(_NUMBER, text) else [" ".join(re.split(r"[-/., _]+", text))]
    for spaced in texts:
        for form in (*_PLAIN_DATES, *ambiguous):
            with suppress(ValueError):
                if 1900 < (date := datetime.strptime(spaced, form)).year < 2100:
                    return date.toordinal() + hours / 24
    return None
