import random

import pyarrow as pa
import pytest

from urnstream.events.key_index import KeyIndex


@pytest.mark.parametrize("seed", range(3))
def test_numbers_match_a_dict(seed):
    rng, index, twin = random.Random(seed), KeyIndex(), {}
    for _ in range(30):
        texts = [
            "".join(rng.choices("a\0é", k=rng.randrange(20))) for _ in range(rng.randrange(900))
        ]
        array = pa.array(["unused", *texts], pa.large_string())[1:]
        array = array.dictionary_encode() if rng.random() < 0.5 else array
        assert index.numbers(array, add=False).tolist() == [twin.get(text, -1) for text in texts]
        expected = [twin.setdefault(text, len(twin)) for text in texts]
        assert index.numbers(array, add=True).tolist() == expected
    assert index.texts().to_pylist() == list(twin)
