"""Carry a trained ranker over to more items and newer rows."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.linalg
import scipy.sparse
import torch
import torch.nn.functional as F

from rllib_rec.algorithms.ranking_training import RELIANCES, RankerTraining
from rllib_rec.arrays import to_numpy, to_tensor
from rllib_rec.config import Config
from rllib_rec.config.loading import value_of
from rllib_rec.data.dataset import Dataset
from rllib_rec.data.item_features import Description, encode_features
from rllib_rec.errors import UserError
from rllib_rec.evaluation.holdout import Holdout
from rllib_rec.models.item_vectors import ItemVectors
from rllib_rec.models.ranker import Ranker

BY_ITEM = ("item_vectors.own", "item_vectors.counts", "posterior.rate", "posterior.components", "neighbours.counts")
BY_FEATURE = ("item_vectors.of_features", "match.by_feature", "match.rarity")
# Of the rows that are new to a ranker, this latest fraction validates its fine-tuning.
HOLDOUT_FRACTION = 1 / 3


@torch.no_grad()
def with_items(ranker: Ranker, items: pa.Table) -> Ranker:
    """A ranker that also knows `items`, after its own, by their features alone. The others' scores stay as they are."""
    added = encode_features(ranker.shape["description"], items)
    features = scipy.sparse.vstack([ranker.item_vectors.features()[:-1], added], "csr")
    rows = np.minimum(np.arange(features.shape[0]), ranker.items)
    grown = _carried_over(ranker, rows, ranker.config, ranker.shape | ItemVectors.shape_of(features))
    grown.item_vectors.set_features(features)
    return grown


def updated(ranker: Ranker, item_ids: Any, dataset: Dataset, config: Config) -> Ranker:
    """Go on from `ranker`, whose items are `item_ids`, to the rows and the catalogue of `dataset`.

    Fine-tuning takes `ranking.update_share` of the updates that trained `ranker`. It leaves out the latest rows, and
    is kept only if it validates better on them. The counts always include every row.
    """
    if selected := _select_candidate(ranker, item_ids, dataset, config):
        ranker, item_ids = selected, dataset.catalogue["item"]
    return started_from(ranker, item_ids, dataset, config)


def _select_candidate(ranker: Ranker, item_ids: Any, dataset: Dataset, config: Config) -> Ranker | None:
    """None if `ranker` validates best as it is, or if there is no alternative or no row to validate on."""
    rows = dataset.train
    if rows.time is None or not len(new_times := rows.time[rows.time > float(ranker.clock[0])]):
        return None
    holdout_mask = rows.time >= np.quantile(new_times, 1 - HOLDOUT_FRACTION, method="lower")
    holdout = Holdout.from_mask(rows, holdout_mask, dataset.repeats, np.zeros(dataset.items, bool), config)
    update_count = round(config.ranking.update_share * int(ranker.updates)) * config.ranking.enabled
    if not holdout.targets.liked.any() or not (update_count or holdout.has_ranked_impressions):
        return None
    training_dataset = replace(dataset, train=rows.where(~holdout_mask))
    candidates = [started_from(ranker, item_ids, training_dataset, config)]
    if update_count:
        training = RankerTraining(candidates[0], training_dataset, config)
        if np.isfinite(training.train(update_count)):
            training.average.updates.copy_(ranker.updates)
            candidates.append(training.average)
    # On a server's impressions, counts measure exposure, and NDCG rewards a ranker for repeating the old lists.
    compute_metric, reliances = holdout.compute_ndcg, [float(ranker.reliance)]
    if holdout.has_ranked_impressions:
        compute_metric = holdout.compute_auc
        if config.model.reliance is None and ranker.shape["timed"]:
            reliances = list(dict.fromkeys([*reliances, *RELIANCES]))

    def validate_option(option: tuple[Ranker, float]) -> float:
        option[0].reliance.fill_(option[1])
        return compute_metric(option[0], np.arange(dataset.items)).mean

    options = list(product(candidates, reliances))
    selected, reliance = best_option = max(options, key=validate_option)
    selected.reliance.fill_(reliance)
    return None if best_option is options[0] else selected


@torch.no_grad()
def started_from(ranker: Ranker, item_ids: Any, dataset: Dataset, config: Config) -> Ranker:
    """`updated` before any training: what was learned is carried over by id, and what was counted is counted anew."""
    ids = dataset.catalogue["item"]
    rows = pc.index_in(ids, pa.array(item_ids, ids.type)).fill_null(ranker.items).to_numpy()
    shape = Ranker.shape_of(dataset, config)
    shape["description"] = _extended(ranker.shape["description"], shape["description"])
    shape |= ItemVectors.shape_of(encode_features(shape["description"], dataset.catalogue))
    moved = _carried_over(ranker, rows, config, shape)
    had_rows = to_numpy(moved.item_vectors.counts[:-1].sum(1)) > 0
    components = to_numpy(moved.posterior.components).copy()
    moved.count(dataset)

    # Principal components are fixed only up to a rotation, and the encoder has learned to read the old ones.
    own, fresh = moved.item_vectors.own, moved.posterior.components
    fresh[:] = fresh @ to_tensor(scipy.linalg.orthogonal_procrustes(to_numpy(fresh), components)[0], fresh)
    # An item with its first rows starts where the old items with the same likers have got to.
    starts, learned = dataset.starting_vectors, to_numpy(own[:-1, :-1])[had_rows]
    mapping = np.linalg.lstsq(starts[had_rows], learned, rcond=1e-3)[0]
    own[to_tensor(np.flatnonzero(~had_rows), own), :-1] = to_tensor(starts[~had_rows] @ mapping, own)
    return moved


def _carried_over(ranker: Ranker, rows: np.ndarray, config: Config, shape: dict[str, Any]) -> Ranker:
    """Item `i` takes the old row `rows[i]`; the old padding makes a new item. Features are left to the caller."""
    moved = Ranker(config, shape)
    weights, old = moved.state_dict(), ranker.state_dict()
    rows = np.append(rows, [ranker.items])
    renumbered = np.full(ranker.items + 1, moved.items, np.int32)
    renumbered[rows[rows < ranker.items]] = np.flatnonzero(rows < ranker.items)
    old |= {name: old[name][to_tensor(rows, ranker.clock)] for name in BY_ITEM}
    old["neighbours.items"] = torch.tensor(renumbered[to_numpy(old["neighbours.items"])[rows]])
    old |= {name: tensor for name, tensor in weights.items() if name.startswith("item_vectors.feature_")}
    old |= {name: F.pad(old[name], (0, 0, 0, shape["features"] - len(old[name]))) for name in BY_FEATURE}
    if {name: each.shape for name, each in old.items()} != {name: each.shape for name, each in weights.items()}:
        keys = ["split.by", *(f"model.{key}" for key in type(config.model).model_fields)]
        before = {key: value_of(ranker.config, key) for key in keys}
        changed = [f"{key}={value}" for key, value in before.items() if value != value_of(config, key)]
        raise UserError(f"The earlier model has another shape. Keep its {', '.join(changed)}, or start anew.")
    moved.load_state_dict(old)
    return moved


def _extended(old: Description, new: Description) -> Description:
    """The old features in their places, and then the new columns and categories."""
    parts = list(old["features"])
    for part in new["features"]:
        earlier = [each for each in old["features"] if each["columns"] == part["columns"]]
        if not earlier:
            parts.append(part)
        elif values := set(part.get("values", ())).difference(*(each.get("values", ()) for each in earlier)):
            parts.append(part | {"values": sorted(values)})
    return new | {"features": parts}
