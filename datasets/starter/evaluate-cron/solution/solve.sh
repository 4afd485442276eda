#!/bin/bash
set -euo pipefail

cat >/app/next_runs.py <<'END'
"""Answers the queries of SPEC.md. Times are minutes since 1970, on UTC or the clock."""

import calendar
import json
import re
import sys
from collections.abc import Iterator
from datetime import date, datetime, timedelta, timezone
from functools import cache

DAY = 1440
EPOCH = date(1970, 1, 1).toordinal()
MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()
WEEKDAYS = "SUN MON TUE WED THU FRI SAT".split()
NAME, SPAN = r"(?:<[^>]*>|[A-Za-z]+)", r"([-+]?[\d:]+)"
RULE = rf",M([\d.]+)(?:/{SPAN})?"
ZONE = re.compile(rf"{NAME}{SPAN}(?:{NAME}{SPAN}?{RULE}{RULE})?")


def minutes(text: str) -> int:
    hours, _, rest = text.lstrip("+-").partition(":")
    return (int(hours) * 60 + int(rest or 0)) * (-1 if text[0] == "-" else 1)


def days_on(year: int, month: int, weekday: int) -> range:
    first, length = calendar.monthrange(year, month)
    return range(1 + (weekday - first - 1) % 7, length + 1, 7)


@cache
def changes(zone: str, year: int) -> list[tuple[int, int, int]]:
    """Lists the instant of each change with the offsets before and after it."""
    match = ZONE.fullmatch(zone)
    assert match
    standard = -minutes(match[1])
    if not match[3]:
        return [(0, standard, standard)]
    daylight = -minutes(match[2]) if match[2] else standard + 60
    found = []
    for group, before, after in ((3, standard, daylight), (5, daylight, standard)):
        month, week, weekday = map(int, match[group].split("."))
        day = date(year, month, days_on(year, month, weekday)[:week][-1])
        clock = (day.toordinal() - EPOCH) * DAY + minutes(match[group + 1] or "2")
        found.append((clock - before, before, after))
    return sorted(found)


def values(term: str, low: int, high: int) -> list[int]:
    span, _, step = term.partition("/")
    first, _, last = span.partition("-")
    if span == "*":
        start, end = low, high
    else:
        start, end = int(first), int(last or (high if step else first))
    if high == 6:
        start %= 7
        end = 6 if (start, last) == (0, "7") else end % 7
    size = high - low + 1
    steps = range(0, (end - start) % size + 1, int(step or 1))
    return [low + (start - low + n) % size for n in steps]


def expand(field: str, low: int, high: int) -> list[int]:
    return sorted({n for term in field.split(",") for n in values(term, low, high)})


def month_days(term: str, year: int, month: int) -> list[int]:
    length = calendar.monthrange(year, month)[1]
    if term.endswith("W"):
        target = length if term == "LW" else int(term[:-1])
        working = [d for n in range(1, 6) for d in days_on(year, month, n)]
        return [min(working, key=lambda d: abs(d - target))] if target <= length else []
    days = [length + int(term[1:] or 0)] if term[0] == "L" else values(term, 1, 31)
    return [day for day in days if 1 <= day <= length]


def week_days(term: str, year: int, month: int) -> list[int]:
    if term.endswith("L"):
        return [days_on(year, month, int(term[:-1]))[-1]]
    if "#" in term:
        weekday, nth = map(int, term.split("#"))
        return list(days_on(year, month, weekday)[nth - 1 : nth])
    return [d for n in values(term, 0, 6) for d in days_on(year, month, n)]


def dates(days: str, months: str, weekdays: str, first: date) -> Iterator[date]:
    for year in range(first.year, 2200):
        for month in expand(months, 1, 12):
            one = {d for t in days.split(",") for d in month_days(t, year, month)}
            two = {d for t in weekdays.split(",") for d in week_days(t, year, month)}
            for day in sorted(one & two if "*" in (days, weekdays) else one | two):
                if date(year, month, day) >= first:
                    yield date(year, month, day)


def runs(
    clock: int, rules: list[tuple[int, int, int]], fixed: bool
) -> list[tuple[int, int]]:
    """Lists the instants and offsets of the runs for a matching clock time."""
    for instant, before, after in rules:
        if clock < instant + min(before, after):
            return [(clock - before, before)]
        if clock < instant + after:
            return [(instant, after)] if fixed else []
        if clock < instant + before:
            both = [(clock - before, before), (clock - after, after)]
            return both[:1] if fixed else both
    return [(clock - after, after)]


def answer(cron: str, zone: str, after: int, count: int) -> list[str]:
    cron = cron.upper()
    for number, name in [*enumerate(MONTHS, 1), *enumerate(WEEKDAYS)]:
        cron = cron.replace(name, str(number))
    minute, hour, days, months, weekdays = cron.split()
    times = [h * 60 + m for h in expand(hour, 0, 23) for m in expand(minute, 0, 59)]
    found: list[tuple[int, int]] = []
    first = date.fromordinal(EPOCH + after // 86400 - 1)
    for day in dates(days, months, weekdays, first):
        midnight = (day.toordinal() - EPOCH) * DAY
        if len(found) == count and midnight - DAY > found[-1][0]:
            break
        rules = changes(zone, day.year)
        new = [run for time in times for run in runs(midnight + time, rules, hour[0] != "*")]
        found = sorted({run for run in found + new if run[0] * 60 > after})[:count]
    return [
        datetime.fromtimestamp(instant * 60, timezone(timedelta(minutes=offset))).isoformat("T", "minutes")
        for instant, offset in found
    ]


for line in sys.stdin:
    print(json.dumps(answer(**json.loads(line))))
END
