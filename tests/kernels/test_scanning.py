import random

import numpy as np
import pyarrow as pa
import pytest

from urnstream.kernels.text.scanning import places_of, take_texts


@pytest.mark.parametrize("alphabet", [b",", b",a", b"," + b"a\xac\x00" * 50])
def test_every_place_is_found_at_any_length_and_density(alphabet):
    rng = random.Random(0)
    for length in [*range(140), 1000, 5003]:
        data = bytes(rng.choices(alphabet, k=length))
        assert places_of(data, ",").tolist() == [i for i, byte in enumerate(data) if byte == 44]


@pytest.mark.parametrize("seed", range(20))
def test_texts_are_taken_as_from_a_list(seed):
    rng = random.Random(seed)
    texts = ["é" * rng.choice([0, 1, 7, 8, 9, 40]) + str(i) * rng.randrange(2) for i in range(9)]
    skipped = rng.randrange(10)
    picks = [rng.randrange(-1, len(texts) - skipped) for _ in range(rng.choice([0, 1, 50, 9000]))]
    taken = take_texts(pa.array(texts, pa.large_string())[skipped:], np.array(picks, np.int32))
    taken.validate(full=True)
    assert taken.to_pylist() == [None if pick < 0 else texts[skipped + pick] for pick in picks]
