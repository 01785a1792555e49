"""Ids, which are text, and the indices that stand for them."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

PADDING = " \t\r\n\0\u00a0\u200b\u3000\ufeff"
# A gap in a column of integers makes pandas and spreadsheets write them all like this.
WHOLE_FLOAT = r"^(-?(?:0|[1-9][0-9]*))\.0+$"

type Ids = pa.Array | pa.ChunkedArray | Iterable[Any]


class Vocabulary:
    """It only grows: an id keeps its index in every extension, so that weights outlive a log."""

    def __init__(self, ids: pa.Array | pa.ChunkedArray | Iterable[str] = ()) -> None:
        """`ids` are distinct and spelled as a `Log` has them."""
        self.ids: pa.Array = (
            pa.array(ids, pa.string()) if not isinstance(ids, pa.ChunkedArray) else ids.combine_chunks()
        )

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {text: index for index, text in enumerate(self.ids.to_pylist())}

    def indices(self, ids: Ids) -> np.ndarray:
        """int32, with -1 for an unknown id. `7`, `7.0` and `" 7"` all find the id 7."""
        if isinstance(ids, pa.Array | pa.ChunkedArray):
            distinct = ids.unique()
            return self.indices(distinct.to_pylist())[pc.index_in(ids, distinct).to_numpy()]
        # Logs of format 1 may hold both 7 and 7.0, so the exact spelling comes first.
        index_of = self._index_of
        found = (index_of[given] if given in index_of else index_of.get(id_text(given), -1) for given in ids)
        return np.fromiter(found, np.int32)

    def extended(self, ids: Ids) -> Vocabulary:
        """With those of `ids` that are new after the present ones, in the order given."""
        given = ids.unique().to_pylist() if isinstance(ids, pa.Array | pa.ChunkedArray) else list(ids)
        new = dict.fromkeys(id_text(each) for each, index in zip(given, self.indices(given), strict=True) if index < 0)
        new.pop("", None)
        return Vocabulary(pa.concat_arrays([self.ids, pa.array(list(new), pa.string())]))


def id_text(given: object) -> str:
    """An id as reading spells it; empty for a missing one."""
    if given is None or (isinstance(given, float | np.floating) and np.isnan(given)):
        return ""
    return re.sub(WHOLE_FLOAT, r"\1", unicodedata.normalize("NFC", str(given).strip(PADDING)))


def id_order(ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """The order that sorts ids. Shorter ones come first, which puts 2 before 10."""
    keys = pa.table({"length": pc.binary_length(ids), "text": ids})
    return pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]).to_numpy()
