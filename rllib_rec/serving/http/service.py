"""Answer requests in batches, from a model that is replaced when its folder changes."""

import asyncio
import logging
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import fs

from rllib_rec.arrays import to_numpy
from rllib_rec.blocks import MIN_BLOCK_USERS
from rllib_rec.data.cases import NO_ITEM
from rllib_rec.data.vocabulary import id_text
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import MODEL_RECORD, RUN_FILE, Folder
from rllib_rec.runs.logs import LOG_FILES
from rllib_rec.runs.run import Location
from rllib_rec.runs.trial import MODEL_FILE, PROGRESS
from rllib_rec.serving.http.exploring import Noisy, with_random_picks
from rllib_rec.serving.http.impressions import ImpressionLog
from rllib_rec.serving.http.messages import Ask
from rllib_rec.serving.loading import load
from rllib_rec.serving.visits import Visit

WATCHED = (MODEL_RECORD, MODEL_FILE, *LOG_FILES, RUN_FILE, PROGRESS)
NOISE = "noise"

logger = logging.getLogger(__name__)


class Served:
    """One model, ready to answer."""

    def __init__(self, location: Location, trial: str | None, noisy: bool, random: np.random.Generator) -> None:
        self.recommender = model = load(location, trial)
        self.policy = Noisy(model.agent, model.config, random) if noisy else model.agent
        self.ids, titles = model.items.to_pylist(), model.catalogue.labels.get("title")
        self.titles = [None] * len(self.ids) if titles is None else titles.to_pylist()
        # This also does the work that only a first request would.
        if not np.isfinite(model.score(model.users[0].as_py(), self.ids[0])).all():
            raise UserError(f"The model in {location} gives no scores: train it again.")
        self.since = time.time()


class Service:
    """All but loading runs on the event loop. Requests that arrive while a batch is scored make the next batch."""

    def __init__(
        self,
        location: Location,
        trial: str | None = None,
        explore: float | str = 0,
        impressions: str | Path | None = None,
    ) -> None:
        self.location, self.trial, self.random = location, trial, np.random.default_rng()
        self.noisy, self.share = explore == NOISE, 0.0 if explore == NOISE else _share(explore)
        self.tried = self.seen = self._files()
        self.served, self.stale = self._load(), False
        self.log = None if impressions is None else ImpressionLog(impressions, self.share > 0)
        self.waiting: dict[tuple[Served, int], list[tuple[Visit, asyncio.Future]]] = defaultdict(list)

    async def recommend(self, ask: Ask) -> dict[str, Any]:
        served, loop = self.served, asyncio.get_running_loop()
        visit = served.recommender.visit(ask.user, ask.feedback, ask.exclude, ask.only)
        if not self.waiting:
            # Two turns of the loop: one to read the sockets that are ready, and one for their requests to get here.
            loop.call_soon(loop.call_soon, self._score_waiting)
        self.waiting[served, ask.k].append((visit, result := loop.create_future()))
        items, scores, propensities = await result
        answer: dict[str, Any] = {
            "items": [
                {"item": served.ids[item], "score": score, "title": served.titles[item]}
                for item, score in zip(items, scores, strict=True)
            ],
            **visit.notes,
        }
        if self.log:
            liked, shown = ([served.ids[each] for each in own] for own in (visit.liked, items))
            answer["session"] = self.log.record(id_text(ask.user), id_text(ask.session), liked, shown, propensities)
        return answer

    def _score_waiting(self) -> None:
        waiting, self.waiting = self.waiting, defaultdict(list)
        for (served, k), requests in waiting.items():
            for start in range(0, len(requests), MIN_BLOCK_USERS):
                visits, results = zip(*requests[start : start + MIN_BLOCK_USERS], strict=True)
                try:
                    lists: list[Any] = self._lists(served, visits, k)
                except Exception as error:
                    lists = [error] * len(visits)
                for result, own in zip(results, lists, strict=True):
                    if not result.cancelled():
                        (result.set_exception if isinstance(own, Exception) else result.set_result)(own)

    def _lists(self, served: Served, visits: tuple[Visit, ...], k: int) -> list[tuple[list, list, list]]:
        """For each visit the items, their scores and, where they are known, their propensities."""
        slate, lists = served.recommender.slate(visits, k, served.policy), []
        for best, scores, first in zip(slate.items, slate.scores, to_numpy(slate.all_scores), strict=True):
            best, scores = best[best != NO_ITEM], scores[best != NO_ITEM]
            items, propensities = best, np.full(len(best), None)
            if self.share:
                items, propensities = with_random_picks(best, first > -np.inf, self.share, self.random)
                scores = np.where(items == best, scores, first[items])
            lists.append((items.tolist(), scores.tolist(), propensities.tolist()))
        return lists

    async def watch(self, seconds: float) -> None:
        while True:
            await asyncio.sleep(seconds)
            await asyncio.to_thread(self.refresh)

    def refresh(self) -> None:
        """Take up a new model once its files have stopped changing. Whatever is wrong with it, the old one stays."""
        try:
            before, self.seen = self.seen, self._files()
            if self.seen != before or self.seen == self.tried:
                return
            self.tried, self.stale = self.seen, True
            self.served, self.stale = self._load(), False
            logger.warning(f"Serving the new model in {self.location}.")
        except Exception as error:
            logger.warning(f"The old model is still served, as the new one cannot be: {error}")

    def _load(self) -> Served:
        return Served(self.location, self.trial, self.noisy, self.random)

    def _files(self) -> set[tuple]:
        """A link is followed anew each time, so that changing it changes the model."""
        folder = Folder.at(self.location)
        found = folder.filesystem.get_file_info(fs.FileSelector(folder.path, allow_not_found=True, recursive=True))
        return {(info.path, info.size, info.mtime_ns) for info in found if info.base_name in WATCHED}


def _share(explore: float | str) -> float:
    try:
        if 0 <= (share := float(explore)) <= 1:
            return share
    except ValueError:
        pass
    raise UserError(f"--explore is {explore!r}: give a share of random picks from 0 to 1, or {NOISE}.")
