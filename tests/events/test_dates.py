"""Dates with more than one reading: settled by their file, set aside alone, or refused."""

from datetime import date, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from support import Live, read_json_lines
from urnstream import UrnstreamError, replay
from urnstream.events.times import TimeReader

JOB = {"outcome": "o", "time": "t", "outcomes": ["x"], "output": "out.parquet"}
ISO = [f"2024-05-{day:02}" for day in range(1, 29)]


@pytest.fixture(autouse=True, params=[3, 1000], ids=["small batches", "large batches"])
def _batch_size(request, batch_rows):
    batch_rows(request.param)


def log(times):
    Path("log.csv").write_text("o,t\n" + "".join(f"x,{time}\n" for time in times))
    return "log.csv"


def replayed(times, **settings):
    """The rows' times, and the times of the rejects."""
    summary = replay(log(times), **JOB | settings)
    rejects = read_json_lines(summary.rejects) if summary.rejected else []
    assert all(reject["code"] == "time" for reject in rejects)
    found = pq.read_table("out.parquet")["time"].to_pylist()
    return [str(t)[:19].removesuffix(" 00:00:00") for t in found], [r["text"][2:] for r in rejects]


def daily(count, step=1):
    return [date(2021, 3, 1) + timedelta(days=step * i) for i in range(count)]


@pytest.mark.parametrize("outcomes", [["x"], None])
@pytest.mark.parametrize("stray", ["03/04/2024", "24-07-25 21:30", "1/2/24"])
@pytest.mark.parametrize("place", [0, 9])
def test_a_stray_date_is_set_aside_alone(stray, place, outcomes):
    assert replayed([*ISO[:place], stray, *ISO[place:]], outcomes=outcomes) == (ISO, [stray])


def test_a_live_feed_sets_aside_what_it_would_have_to_guess():
    with Live(log(["03/04/2024", ISO[0], "13/04/2024", "03/04/2024", "24-07-25"]), **JOB) as live:
        live.wait_for(2, 3)
    reasons = [reject["reason"] for reject in read_json_lines(live.summary.rejects)]
    assert "2024-04-03 or 2024-03-04" in reasons[1]
    assert "--time-format day-first or year-first" in reasons[2]


def test_one_date_in_the_other_order_does_not_stop_its_file():
    days = daily(40)
    times = [f"{day:%d/%m/%Y}" for day in days]
    assert replayed([*times, "02/13/2021"]) == ([*map(str, days)], ["02/13/2021"])


@pytest.mark.parametrize(
    ("times", "advice"),
    [
        (["01/02/2024", "03/04/2024", ISO[0]], "day-first or month-first"),
        (["13/02/2024", "02/13/2024"] * 9, "day-first or month-first"),
        (["24-07-25 21:30:41", "24-07-26 08:00:00"], "day-first or year-first"),
        (["24/07/25", "24/07/26", "24/02/30"], "--time-format"),
        (["45292", "45657.5"], "spreadsheet or s"),
        (["202312", "202401", "202402"], "%Y%m or s"),
        (["45292", "45293", "0", "45294"], "spreadsheet or s"),
    ],
)
def test_a_file_in_doubt_stops_with_the_advice(times, advice):
    with pytest.raises(UrnstreamError, match=advice):
        replayed(times)


@pytest.mark.parametrize("pattern", ["%d/%m/%y", "%m/%d/%y", "%y-%m-%d"])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_log_in_time_order_settles_two_digit_years(pattern, direction):
    days = daily(90, step=3)[::direction]
    assert replayed([day.strftime(pattern) for day in days]) == ([*map(str, days)], [])


def test_a_month_of_days_is_not_taken_for_thirty_years():
    days = daily(30)
    times = [*(f"{day:%d.%m.%y}" for day in days), "31.04.21"]
    assert replayed(times) == ([*map(str, days)], ["31.04.21"])


def test_the_time_format_settles_years_and_days():
    assert replayed(["24-07-25 21:30:41"], time_format="year-first")[0] == ["2024-07-25 21:30:41"]
    assert replayed(["45292"], time_format="s")[0] == ["1970-01-01 12:34:52"]
    days, expected = ["45292", "45657.5", "45292.0416666667"], ["2024-01-01", "2024-12-31 12:00:00"]
    for copies in (1, 20):
        found = replayed(days * copies, time_format="spreadsheet")[0]
        assert found == [*expected, "2024-01-01 01:00:00"] * copies
    lima = TimeReader("spreadsheet", "America/Lima")
    moment = pd.Timestamp("2024-01-01 17:00Z").value
    assert lima.one(45292.5) == lima.column(pa.array([45292.5]))[0] == moment


@pytest.mark.parametrize(
    "seconds",
    [[0, 1, 2.5], [0, 45292, 45293], [0, 202401], range(202401, 202440), range(60_000, 0, -5000)],
)
def test_seconds_from_a_start_stay_seconds(seconds):
    replay(log(seconds), **JOB)
    found = pq.read_table("out.parquet")["time"].cast(pa.int64()).to_pylist()
    assert found == [second * 10**9 for second in seconds]


def test_months_as_integers():
    pq.write_table(pa.table({"o": ["x", "x"], "t": [202401, 202402]}), "log.parquet")
    job = {"outcome": "o", "time": "t", "output": "out.parquet"}
    with pytest.raises(UrnstreamError, match="%Y%m or s"):
        replay("log.parquet", **job)
    replay("log.parquet", time_format="%Y%m", **job)
    times = pq.read_table("out.parquet")["time"].to_pylist()
    assert [str(time.date()) for time in times] == ["2024-01-01", "2024-02-01"]


def test_a_live_feed_is_judged_by_its_first_number():
    with Live(log([0, 45292]), **JOB) as live:
        live.wait_for(2)
    with pytest.raises(UrnstreamError, match="spreadsheet"), Live(log([45292]), **JOB) as live:
        live.wait_for(1)
