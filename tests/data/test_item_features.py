import json

import numpy as np
import pyarrow as pa
import pytest

from rllib_rec.data.item_features import describe_features, encode_features, feature_columns
from rllib_rec.errors import UserError


def encoded(fitted_on, later=None):
    description = json.loads(json.dumps(describe_features(pa.table(fitted_on))))
    matrix = encode_features(description, pa.table(later or fitted_on))
    assert (matrix.format, matrix.dtype) == ("csr", np.float32)
    return matrix.toarray()


def test_categories_that_items_share_have_unit_length():
    half = 0.5**0.5
    tags = [["a"], ["a", "b", "b"], ["b", "rare"], [], None]
    assert encoded({"tags": tags}) == pytest.approx(np.array([[1, 0], [half, half], [0, 1], [0, 0], [0, 0]]))
    assert encoded({"tags": tags}, {"tags": ["b", "new"]}).tolist() == [[0, 1], [0, 0]]
    assert encoded({"tags": tags}, {"item": ["1"]}).tolist() == [[0, 0]]


def test_a_number_lies_between_its_quantiles():
    later = encoded({"price": [1, 3, 1000]}, {"price": [1, 2.5, 1e9, None]})
    assert later.tolist() == [[1, 0, 0], [0.25, 0.75, 0], [0, 0, 1], [0, 0, 0]]


def test_a_vector_is_the_same_as_a_list_and_as_numbered_columns():
    vectors = np.random.default_rng(0).normal(5, 3, (20, 4))
    centred = vectors - vectors.mean(0)
    expected = centred / np.sqrt((centred**2).sum(1).mean())
    assert encoded({"embedding": vectors.tolist()}) == pytest.approx(expected, abs=1e-5)
    assert encoded({f"e{at}": vectors[:, at] for at in range(4)}) == pytest.approx(expected, abs=1e-5)
    later = encoded({"embedding": vectors.tolist()}, {"embedding": [None, vectors[3].tolist()]})
    assert later == pytest.approx(np.array([np.zeros(4), expected[3]]), abs=1e-5)
    with pytest.raises(UserError, match="vectors of 4 and of 2 numbers"):
        encoded({"embedding": vectors.tolist()}, {"embedding": [[0.5, 0.5]]})


def test_what_says_nothing_of_other_items_is_left_out_and_named():
    table = {
        **{"item": list("1234"), "title": list("aabb"), "name": list("aabb"), "listed": [True, True, False, False]},
        **{"genres": [["x"], ["x"], ["y"], ["y"]], "category": list("xxyy"), "makerId": [7, 7, 8, 9]},
        **{"imdb_id": [1, 2, 3, 4], "url": list("pqrs"), "blurb": ["so " * 50] * 3 + ["no"], "shop": ["a"] * 4},
    }
    description = describe_features(pa.table(table))
    assert feature_columns(description) == ["genres", "makerId"]
    assert list(description["left_out"]) == ["imdb_id", "url", "blurb", "shop"]
    assert encoded(table).tolist() == [[1, 0, 1], [1, 0, 1], [0, 1, 0], [0, 1, 0]]
    assert encoded({"item": ["1"]}).shape == (1, 0)
