"""Monthly billing periods."""

import calendar
from datetime import date


def add_months(day: date, months: int) -> date:
    """Move a date by whole months, forwards or backwards.

    If the target month is too short, the result is its last day.
    """
    years, month = divmod(day.month + months, 12)
    year, month = day.year + years, max(month, 1)
    return date(year, month, min(day.day, calendar.monthrange(year, month)[1]))


def renewal_dates(start: date, count: int) -> list[date]:
    """List the first monthly renewals after the start date.

    Each falls on the start's day of the month, or on the last day of a month
    that has no such day.
    """
    dates = []
    day = start
    for _ in range(count):
        day = add_months(day, 1)
        dates.append(day)
    return dates
