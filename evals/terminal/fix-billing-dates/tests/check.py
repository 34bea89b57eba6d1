import calendar
import itertools
import sys
from datetime import date, timedelta

sys.path.insert(0, "/app")

import billing

for year in (1999, 2023, 2099):
    months = [
        (y, m, calendar.monthrange(y, m)[1]) for y in range(year, year + 4) for m in range(1, 13)
    ]
    assert all(billing.days_in(y, m) == last for y, m, last in months)
    for first, day, every in itertools.product(range(12), (1, 29, 31), (1, 3, 12, 13)):
        start = date(year, first + 1, min(day, months[first][2]))
        wanted = [date(y, m, min(start.day, last)) for y, m, last in months[first::every]]
        assert billing.add_months(start, every) == wanted[1], (start, every)
        assert billing.schedule(start, every, wanted[-1]) == wanted, (start, every)
        assert billing.schedule(start, every, wanted[-1] - timedelta(1)) == wanted[:-1]
        assert billing.schedule(start, every, start - timedelta(1)) == []
print("all checks passed")
