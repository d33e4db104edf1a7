"""A signal reaches Python's handler, whatever the run is doing."""

import io
import signal
from pathlib import Path

import pyarrow.csv
import pytest

from urnstream import replay


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_a_read_of_csv_is_not_lost(number):
    class Interrupted(io.BytesIO):
        def read(self, size):
            if not self.tell():
                signal.raise_signal(number)
            return super().read(size)

    # Arrow's own handler would keep the signal, or cancel the read with an error of its own.
    Path("log.csv").write_text("outcome\nH\nD\n")
    replay("log.csv", outcome="outcome")
    caught = []
    earlier = signal.signal(number, lambda number, _: caught.append(number))
    try:
        table = pyarrow.csv.read_csv(Interrupted(b"outcome\nH\nD\n"))
    finally:
        signal.signal(number, earlier)
    assert (caught, len(table)) == ([number], 2)
