"""The items that a model knows: their ids, their labels, and which of them a request allows."""

from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.internals import create_dataframe_from_blocks

from rllib_rec.data.vocabulary import Vocabulary, id_text
from rllib_rec.errors import UserError
from rllib_rec.serving.arguments import Ids, listed

ROW = "row of the catalogue"


class Catalogue:
    def __init__(self, table: pa.Table) -> None:
        self.table, self.vocabulary = table, Vocabulary(table["item"])
        self.labels = {name: table[name].combine_chunks() for name in ("item", "title") if name in table.column_names}
        self._texts = {name: texts.to_pandas().array for name, texts in self.labels.items()}
        self._columns = pd.Index([*self.labels]).insert(1, "score")
        self.retired_mask = get_retired_mask(table)
        self._failing = lru_cache(32)(self._fails)

    def __len__(self) -> int:
        return len(self.table)

    def indices(self, ids: Ids) -> np.ndarray:
        """Of items that must all be known."""
        given = listed(ids)
        indices = self.vocabulary.indices(given)
        if unknown := unknown_ids(given, indices):
            raise UserError(f"The model has no item {unknown[0]!r}. Its item ids look like {self.table['item'][0]}.")
        return indices

    def mask(self, exclude: Ids | None, only: Ids | None, where: str | None) -> tuple[np.ndarray | None, list[str]]:
        """The items that are ruled out, and the ids that are unknown."""
        if exclude is None and only is None and where is None:
            return None, []
        mask, unknown = np.full(len(self), only is not None), []
        for ids, ruled_out in ((only, False), (exclude, True)):
            if ids is not None:
                indices = self.vocabulary.indices(given := listed(ids))
                mask[indices[indices >= 0]] = ruled_out
                unknown += unknown_ids(given, indices)
        return mask if where is None else mask | self._failing(str(where)), unknown

    def exclude_retired(self, mask: np.ndarray | None) -> np.ndarray | None:
        """`mask`, for all users or with a row for each, with the retired items set too."""
        if not self.retired_mask.any():
            return mask
        return self.retired_mask if mask is None else mask | self.retired_mask

    def _fails(self, where: str) -> np.ndarray:
        import duckdb

        # Without external access a condition can neither touch files nor fetch extensions.
        with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as connection:
            items = connection.from_arrow(self.table.append_column(ROW, pa.array(np.arange(len(self)))))
            try:
                allowed = items.filter(where).project(f'"{ROW}"').fetchnumpy()[ROW]
            except duckdb.Error as error:
                cause, columns = str(error).splitlines()[0], ", ".join(self.table.column_names)
                raise UserError(f"Cannot filter by {where!r}: {cause}. Columns of the items: {columns}.") from None
        return ~np.isin(np.arange(len(self)), allowed)

    def frame(self, items: np.ndarray, scores: np.ndarray | None = None) -> pd.DataFrame:
        """`item`, then `score` and `title` if there are any. From blocks, as the constructor is slow."""
        item, *title = (texts.take(items) for texts in self._texts.values())
        blocks = [item, *title] if scores is None else [item, scores[None], *title]
        placed = [(block, np.array([column])) for column, block in enumerate(blocks)]
        columns = self._columns.drop("score") if scores is None else self._columns.copy()
        return create_dataframe_from_blocks(placed, pd.RangeIndex(len(items)), columns)

    def name(self, item: int) -> str:
        """For a sentence."""
        title = self.labels["title"][item].as_py() if "title" in self.labels else None
        return title or f"item {self.labels['item'][item]}"


def get_retired_mask(items: pa.Table) -> np.ndarray:
    """The items that have rows in the log but are missing from `data.items`."""
    return ~items["listed"].to_numpy() if "listed" in items.column_names else np.zeros(len(items), bool)


def unknown_ids(given: list[Any], indices: np.ndarray) -> list[str]:
    return [id_text(each) for each, index in zip(given, indices.tolist(), strict=True) if index < 0]
