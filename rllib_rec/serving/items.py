"""Make room in an agent for items that arrived after its training."""

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from rllib_rec.algorithms import ranking_update
from rllib_rec.algorithms.agent import Agent, arrays_of, load_arrays
from rllib_rec.config import Config
from rllib_rec.data.categories import unit_rows
from rllib_rec.data.dataset import genres_of
from rllib_rec.data.sources import items_table
from rllib_rec.errors import UserError
from rllib_rec.serving.catalogue import Catalogue

BY_ITEM = ("space.table.rows", "space.response.by_item", "explainer.traits")


def with_items(
    agent: Agent, config: Config, known: Catalogue, frame: pd.DataFrame | pa.Table
) -> tuple[Agent, Catalogue]:
    """Of a frame with the whole catalogue, the items that are known already keep what they have."""
    added = items_table(frame)
    if strange := [name for name in added.column_names if name not in known.table.column_names]:
        raise UserError(
            f"The model's items have no column {strange[0]}. They have {', '.join(known.table.column_names)}."
        )
    added = added.filter(known.vocabulary.indices(added["item"]) < 0)
    if not len(added):
        raise UserError("The model knows all of these items. To change their features, train again with --from.")
    try:
        added = added.cast(pa.schema(map(known.table.schema.field, added.column_names)))
    except pa.ArrowException as error:
        raise UserError(f"A column of the new items is of another kind than the model's: {error}") from None
    if "listed" in known.table.column_names and "listed" not in added.column_names:
        added = added.append_column("listed", pa.repeat(True, len(added)))
    both = pa.concat_tables([known.table, added], promote_options="default")
    return _grown(agent, config, known.table, added), Catalogue(both)


def _grown(agent: Agent, config: Config, known: pa.Table, added: pa.Table) -> Agent:
    """`added` follow the `known` items. They have their features and categories, and no likes."""
    if agent.ranker is None:
        raise UserError("Only a model with a ranker of this release can take new items: train it again with them.")
    described = [column for part in agent.ranker.shape["description"]["features"] for column in part["columns"]]
    if not set(described) & set(added.column_names):
        raise UserError(
            f"New items are known by their features alone, and these have none of the model's: {', '.join(described)}."
            if described
            else "The model was trained without item features, so it cannot tell new items apart: set data.items."
        )
    ranker, items = ranking_update.with_items(agent.ranker, added), len(known)
    new = Agent(config, agent.shape | {"items": ranker.items, "ranker": ranker.shape})
    weights = arrays_of(agent) | {f"space.ranker.{name}": array for name, array in arrays_of(ranker).items()}
    for name in weights.keys() & BY_ITEM:
        weights[name] = np.insert(weights[name], [items] * len(added), 0, axis=0)
    load_arrays(new, weights)

    table = new.space.table
    fresh = table.split(table.rows[items:-1])
    flags = _categories(known, added, table.split(table.rows[:items]).categories.numpy(force=True))
    fresh.categories[:], fresh.unit_categories[:] = torch.tensor(flags), torch.tensor(unit_rows(flags))
    # As in training, for an item that nobody has liked.
    fresh.traits[:, 0], fresh.traits[:, 1], fresh.traits[:, 2] = 1, np.log(1.05) / 3, torch.tensor(flags.sum(1) / 4)
    if new.explainer:
        for row, genres in enumerate(genres_of(added), items):
            own = {"novelty", *(f"genre:{genre}" for genre in genres)}
            new.explainer.traits[row] = torch.tensor([name in own for name in new.features])
    return new.requires_grad_(False)


def _categories(known: pa.Table, added: pa.Table, flags: np.ndarray) -> np.ndarray:
    """A genre's column is the one that marks just the known items that have it."""
    members: dict[str, list[int]] = {}
    for item, genres in enumerate(genres_of(known)):
        for genre in set(genres):
            members.setdefault(genre, []).append(item)
    marked = flags.sum(0)
    columns = {genre: flags[items].all(0) & (marked == len(items)) for genre, items in members.items()}
    nothing = np.zeros(len(marked), bool)
    rows = [np.any([nothing, *(columns.get(genre, nothing) for genre in genres)], 0) for genres in genres_of(added)]
    return np.array(rows, np.float32)
