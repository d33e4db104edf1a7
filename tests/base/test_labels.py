import random

import pyarrow as pa
import pytest

from urnstream.base.labels import TEXT, as_label, joined


@pytest.mark.parametrize("seed", range(20))
def test_columns_join_into_the_keys_that_tuples_give(seed):
    rng = random.Random(seed)
    words = ["", "a", "bé", "c", "|", "a\\", "\\|", "x" * 200]
    pools = [rng.sample(words, rng.randint(1, 3)) for _ in range(rng.randint(2, 4))]
    columns = [rng.choices(pool, k=100) for pool in pools]
    arrays = [pa.array(["unused", *column], TEXT) for column in columns]
    arrays = [(array.dictionary_encode() if rng.random() < 0.8 else array)[1:] for array in arrays]
    assert joined(arrays).to_pylist() == [
        as_label(row, "key") for row in zip(*columns, strict=True)
    ]


def test_a_long_value_is_not_copied_into_pairs_that_no_row_has():
    first = pa.array(["x" * 100_000, *["a"] * 999], TEXT).dictionary_encode()
    second = pa.array([str(row % 400) for row in range(1000)], TEXT).dictionary_encode()
    assert joined([first, second]).nbytes < 200_000
