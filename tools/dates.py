"""Calendar arithmetic, for the Gregorian years 1 to 9999."""

import calendar
import datetime as dt


def _date(text: str) -> dt.date:
    try:
        return dt.date.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"{text!r} is not a real date in the form YYYY-MM-DD") from None


def _minutes(text: str) -> int:
    try:
        time = dt.datetime.strptime(text.strip(), "%H:%M")
    except ValueError:
        raise ValueError(f"{text!r} is not a 24-hour time in the form HH:MM") from None
    return time.hour * 60 + time.minute


def day_of_week(date: str) -> str:
    """The weekday of a date (YYYY-MM-DD)."""
    return calendar.day_name[_date(date).weekday()]


def days_between(start: str, end: str) -> int:
    """Days between two dates (YYYY-MM-DD)."""
    return (_date(end) - _date(start)).days


def add_days(date: str, days: int) -> str:
    """Add days to a date (YYYY-MM-DD). Negative goes back."""
    return str(_date(date) + dt.timedelta(days))


def add_months(date: str, months: int) -> str:
    """Add months to a date (YYYY-MM-DD)."""
    start = _date(date)
    year, index = divmod(start.year * 12 + start.month - 1 + months, 12)
    return str(dt.date(year, index + 1, min(start.day, days_in_month(year, index + 1))))


def business_days_between(start: str, end: str) -> int:
    """Count Mondays to Fridays after start, up to end (YYYY-MM-DD)."""

    def so_far(text: str) -> int:
        weeks, days = divmod(_date(text).toordinal(), 7)  # Day 1 was a Monday.
        return weeks * 5 + min(days, 5)

    return so_far(end) - so_far(start)


def add_business_days(date: str, days: int) -> str:
    """Add working days to a date (YYYY-MM-DD), skipping weekends."""
    if abs(days) > 10_000:
        raise ValueError("days must be between -10000 and 10000")
    day = _date(date)
    left = abs(days)
    while left:
        day += dt.timedelta(1 if days > 0 else -1)
        left -= day.weekday() < 5
    return str(day)


def age_on_date(birth_date: str, date: str) -> int:
    """A person's age in years on a date (YYYY-MM-DD)."""
    born, day = _date(birth_date), _date(date)
    if day < born:
        raise ValueError("date is before birth_date")
    return day.year - born.year - ((day.month, day.day) < (born.month, born.day))


def is_leap_year(year: int) -> bool:
    """Whether a year is a leap year."""
    return calendar.isleap(year)


def days_in_month(year: int, month: int) -> int:
    """The number of days in a month (1-12)."""
    return calendar.monthrange(year, month)[1]


def week_number(date: str) -> int:
    """The ISO week number of a date (YYYY-MM-DD)."""
    return _date(date).isocalendar().week


def day_of_year(date: str) -> int:
    """Which day of its year a date (YYYY-MM-DD) is."""
    return _date(date).timetuple().tm_yday


def easter_date(year: int) -> str:
    """The date of Western Easter Sunday."""
    if not 1583 <= year <= 9999:
        raise ValueError("year must be between 1583 and 9999")
    century, golden = year // 100, year % 19
    epact = (century - century // 4 - (8 * century + 13) // 25 + 19 * golden + 15) % 30
    epact -= epact == 29 or (epact == 28 and golden > 10)
    full_moon = dt.date(year, 3, 21) + dt.timedelta(epact)
    return str(full_moon + dt.timedelta(7 - full_moon.isoweekday() % 7))


def timestamp_to_date(seconds: int) -> str:
    """The UTC date and time of a Unix timestamp."""
    return (dt.datetime(1970, 1, 1, tzinfo=dt.UTC) + dt.timedelta(seconds=seconds)).isoformat()


def date_to_timestamp(date: str) -> int:
    """The Unix timestamp of an ISO date and time, UTC by default."""
    moment = dt.datetime.fromisoformat(date.strip())
    return int(moment.replace(tzinfo=moment.tzinfo or dt.UTC).timestamp())


def minutes_between(start: str, end: str) -> int:
    """Minutes from one clock time (HH:MM) until the next."""
    return (_minutes(end) - _minutes(start)) % 1440


def add_minutes(time: str, minutes: int) -> str:
    """Add minutes to a clock time (HH:MM)."""
    hour, minute = divmod((_minutes(time) + minutes) % 1440, 60)
    return f"{hour:02}:{minute:02}"
