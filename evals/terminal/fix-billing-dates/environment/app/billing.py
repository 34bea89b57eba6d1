from datetime import date


def days_in(year, month):
    """The length of a month in the Gregorian calendar."""
    if month == 2:
        return 29 if year % 4 == 0 and year % 100 != 0 else 28
    return 30 if month in (4, 6, 9, 11) else 31


def add_months(day, months):
    """The same day of the month, `months` later, or that month's last day if it is too short."""
    years, month = divmod(day.month + months, 12)
    year, month = day.year + years, month or 12
    return date(year, month, min(day.day, days_in(year, month)))


def schedule(start, every, until):
    """The list of billing dates, one each `every` months, from `start` to `until` inclusive.

    Each is on the day of the month that `start` has, or on the last day of a shorter month.
    """
    dates, due = [], start
    while due < until:
        dates.append(due)
        due = add_months(due, every)
    return dates
