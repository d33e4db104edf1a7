from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from urnstream import DirichletState, UrnstreamError
from urnstream.base.arrays import NO_TIME
from urnstream.events.dates import DIGITS, DateClues
from urnstream.events.times import TimeReader

SECOND = 10**9
MOMENT = int(datetime(2021, 3, 24, 17, 5, tzinfo=UTC).timestamp()) * SECOND
MIDNIGHT = MOMENT - (17 * 60 + 5) * 60 * SECOND

SPELLINGS = {
    "2021-03-24T17:05:00Z": MOMENT,
    "2021-03-24 17:05": MOMENT,
    " 2021-03-24t17:05z ": MOMENT,
    "2021-03-24T18:05:00+01:00": MOMENT,
    "2021-03-24 12:05:00 -0500": MOMENT,
    "2021-03-24 19:05:00+02": MOMENT,
    "2021-03-24 17:05:00 UTC": MOMENT,
    "2021-03-24T17:05:00.123456789Z": MOMENT + 123456789,
    "2021-03-24T17:05:00,5": MOMENT + SECOND // 2,
    "20210324T170500Z": MOMENT,
    "2021/3/24 5:05 PM": MOMENT,
    "24.03.2021 17:05": MOMENT,
    "3/24/21": MIDNIGHT,
    "2021-03-24": MIDNIGHT,
    "20210324": MIDNIGHT,
    "2021-03-24 13:00 AM": NO_TIME,
    "1872-11-30": int(datetime(1872, 11, 30, tzinfo=UTC).timestamp()) * SECOND,
    str(MOMENT // SECOND): MOMENT,
    f"{MOMENT // SECOND}.1": MOMENT + SECOND // 10,
    f"{MOMENT // SECOND}.000000007": MOMENT + 7,
    str(MOMENT // 10**6): MOMENT,
    str(MOMENT // 10**3): MOMENT,
    str(MOMENT + 1): MOMENT + 1,
    "-1.5": -3 * SECOND // 2,
    **dict.fromkeys(["", "soon", "2021-02-30", "9999-01-01", "99999999999", "nan"], NO_TIME),
    **dict.fromkeys(["2021-03-24 25:00", "31/31/2021", "2021-03-24 17:05 XYZ", "9" * 19], NO_TIME),
}


def test_each_spelling_reads_the_same_alone_and_among_others():
    reader = TimeReader()
    assert {text: reader.one(text) for text in SPELLINGS} == SPELLINGS
    assert {text: reader.column(pa.array([text] * 40))[0] for text in SPELLINGS} == SPELLINGS
    assert reader.column(pa.array([None, *SPELLINGS])).tolist() == [NO_TIME, *SPELLINGS.values()]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime(2021, 3, 24, 17, 5), MOMENT),
        (pd.Timestamp("2021-03-24 18:05", tz="Europe/Paris"), MOMENT),
        (np.datetime64(MOMENT + 3, "ns"), MOMENT + 3),
        (date(2021, 3, 24), MIDNIGHT),
        (MOMENT // 10**6, MOMENT),
        (MOMENT / SECOND + 0.1, MOMENT + SECOND // 10),
        (float("nan"), NO_TIME),
        (datetime(9999, 1, 1), NO_TIME),
        (date(1066, 10, 14), NO_TIME),
        (True, NO_TIME),
    ],
)
def test_typed_values(value, expected):
    assert TimeReader().one(value) == expected
    assert TimeReader().column(pa.array([value, None])).tolist() == [expected, NO_TIME]


def test_zone_and_format():
    new_york = TimeReader(timezone="America/New_York")
    texts = pa.array(["2021-03-24 13:05", "2021-03-24T17:05Z", "3/24/2021 1:05 pm"])
    assert new_york.column(texts).tolist() == [MOMENT] * 3
    changes = ["2021-11-07 01:30", "2021-03-14 02:30"]
    assert [new_york.column(pa.array([t] * 40))[0] for t in changes] == [
        *map(new_york.one, changes)
    ]
    assert TimeReader("%d %b %Y").column(pa.array(["24 Mar 2021"]))[0] == MIDNIGHT
    assert TimeReader("ms").column(pa.array([1500]))[0] == 3 * SECOND // 2


def days(texts, **options):
    table = {"outcome": ["a"] * len(texts), "time": texts}
    rows = DirichletState(["a"]).update_many(table, key=None, time="time", **options)
    return [str(time.date()) for time in rows["time"].to_pylist()]


def test_the_column_settles_day_and_month_or_the_user_must():
    assert days(["01/02/2020", "13/02/20"]) == ["2020-02-01", "2020-02-13"]
    assert days(["01/02/2020", "02/13/2020"]) == ["2020-01-02", "2020-02-13"]
    assert days(["01/02/2020"], time_format="day-first") == ["2020-02-01"]
    assert days(["20200201", "20200213"]) == ["2020-02-01", "2020-02-13"]
    assert days(["202002011200", "20200213235959"]) == ["2020-02-01", "2020-02-13"]
    assert days(["20200201", "20200298", "20200299"]) == ["1970-08-22"] * 3
    with pytest.raises(UrnstreamError, match="Row 2: The time is '20201301'"):
        days(["20200201", "20200202", "20201301"])
    for texts in (["01/02/2020"], ["13/02/2020", "02/13/2020"]):
        with pytest.raises(UrnstreamError, match="--time-format day-first or month-first"):
            days(texts)


def test_a_list_may_mix_kinds_of_time():
    late = datetime(2021, 3, 24, 23)
    mixed = [date(2021, 3, 24), late, late.replace(tzinfo=UTC), MOMENT // SECOND]
    assert days(mixed, timezone="America/New_York") == [
        "2021-03-24",
        "2021-03-25",
        *["2021-03-24"] * 2,
    ]
    with pytest.raises(UrnstreamError, match="duration"):
        days([timedelta(days=5)])


@pytest.mark.parametrize("zone", ["UTC", "America/New_York", "Australia/Lord_Howe"])
@pytest.mark.parametrize(
    ("written", "spelling"),
    [
        ("%d/%m/%Y %H:%M:%S", "day-first"),
        ("%-m/%-d/%y %-I:%M %p", "month-first"),
        ("%Y.%m.%d %H:%M:%S.%f +05:30", None),
        ("%Y-%m-%d %H:%M:%S,%f UTC", None),
        ("%Y-%m-%d %H:%M:%S", None),
        *((pattern, pattern) for pattern in ("%d %b %Y %H:%M:%S.%f", "%d/%b/%Y:%H:%M:%S")),
        ("%Y %j %H:%S:%M", "%Y %j %H:%S:%M"),
        ("%Y %j %H:%-M", "%Y %j %H:%M"),
    ],
)
def test_times_that_share_an_hour_read_as_each_would_alone(written, spelling, zone):
    rng, reader = np.random.default_rng(0), TimeReader(spelling, zone)
    days = [datetime(2021, *day) for day in ((3, 14), (4, 4), (10, 3), (11, 7))]  # clocks change
    moments = [day + timedelta(hours=hours) for day in days for hours in 4 * rng.random(100)]
    texts = [moment.strftime(written) for moment in moments]
    texts += [text[:place] + "7" + text[place + 1 :] for text in texts[:9] for place in range(20)]
    found = reader.column(pa.array(["", None, ":", *texts])[1:]).tolist()
    assert found == [NO_TIME, NO_TIME, *map(reader.one, texts)]
    assert NO_TIME not in found[2:402]


def test_a_busy_hour_is_not_parsed_once_for_each_event(monkeypatch):
    reader, asked = TimeReader("day-first"), []
    monkeypatch.setattr(reader, "one", lambda t, one=reader.one: asked.append(t) or one(t))
    texts = [f"24/03/2021 17:{second // 60:02}:{second % 60:02}" for second in range(300, 3600)]
    assert reader.column(pa.array(texts)).tolist() == [MOMENT + i * SECOND for i in range(3300)]
    assert len(asked) == 2


def test_the_start_of_a_long_time_is_not_taken_for_a_number():
    clues = DateClues()
    clues.add(pa.array(["20210304110000+01:00", "20210304120000+01:00", "20210304"]))
    assert clues.spelling() == DIGITS


@pytest.mark.parametrize(
    "pattern",
    [
        "%d/%b/%Y:%H:%M:%S %z",
        "[%d/%b/%Y:%H:%M:%S %z]",
        "%d/%b/%Y:%H:%M:%S.%f",
        "[%a %b %d %H:%M:%S.%f %Y]",
        "%Y/%m/%d %H:%M:%S",
    ],
)
def test_web_servers_time_stamps(pattern, monkeypatch):
    zone = ZoneInfo("America/New_York")
    seconds = [1_710_050_000 + 7 * i for i in range(2000)]  # across a change to summer time
    seconds += [1_700_000_000 + 30 * 86_400 * month for month in range(12)]
    texts = [datetime.fromtimestamp(second, zone).strftime(pattern) for second in seconds]
    reader, asked, one = TimeReader(None, str(zone)), [], TimeReader.one
    monkeypatch.setattr(TimeReader, "one", lambda self, text: asked.append(1) or one(self, text))
    found = reader.column(pa.array([*texts, "31/Feb/2024:00:00:00 +0000", "01/Foo/2024:00:00:00"]))
    assert found.tolist() == [second * 10**9 for second in seconds] + [NO_TIME] * 2
    assert len(asked) < 50


@pytest.mark.parametrize("number", [20200101, np.int32(20200101), 20200101.0, 202001011200])
def test_a_programs_number_that_spells_a_date_is_refused(number):
    state = DirichletState([*"xyz"], half_life="1d")
    table = {"key": ["a"], "outcome": ["x"], "t": [number]}
    for call in (
        lambda: state.update("a", "x", time=number),
        lambda: state.predict("a", at=number),
        lambda: state.update_many(table, time="t"),
    ):
        with pytest.raises(UrnstreamError, match="epoch number"):
            call()
    assert len(state) == 0
    rows = state.update_many(table | {"t": [20200101]}, time="t", time_format="%Y%m%d")
    assert rows["time"][0].as_py().date() == date(2020, 1, 1)
    assert state.update("b", "x", time=20200199).seq == 1


@pytest.mark.parametrize("column", [list, pd.Series, pd.Categorical])
def test_a_period_is_the_time_at_which_it_starts(column):
    periods = [pd.Period("2020-01"), pd.Period("2020-02")]
    one, many = (DirichletState([*"xyz"], half_life="31d") for _ in range(2))
    rows = many.update_many({"key": [*"aa"], "outcome": [*"xx"], "t": column(periods)}, time="t")
    assert [t.replace(tzinfo=None) for t in rows["time"].to_pylist()] == [
        datetime(2020, month, 1) for month in (1, 2)
    ]
    assert [one.update("a", "x", time=period).n for period in periods] == pytest.approx([1, 1.5])
    assert one.predict("a", at=pd.Period("2020-03-03")).n == pytest.approx(0.75)
