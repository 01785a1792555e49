"""What is known of the users who ask for a list, as a policy takes it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from rllib_rec.data.events import Events, offsets_of
from rllib_rec.data.feedback import Feedback

NEW_USER = -1


class Visit(NamedTuple):
    """One request, in indices."""

    user: int
    answers: list[tuple[int, bool]]
    """Oldest first."""
    mask: np.ndarray | None = None
    """The items that the request rules out."""
    unknown_items: Sequence[str] = ()

    @property
    def notes(self) -> dict[str, Any]:
        return {"new_user": self.user == NEW_USER, "unknown_items": self.unknown_items}

    @property
    def liked(self) -> list[int]:
        return [item for item, liked in self.answers if liked]


class Histories:
    """The log's rows, which a visit's answers add to."""

    def __init__(self, rows: Events, repeats: bool, steps: int, plans: bool) -> None:
        # An exported model keeps no other column, and a run must serve as its export does.
        self.rows = Events(rows.offsets, rows.item, rows.liked, rows.time)
        self._with_newcomer = replace(self.rows, offsets=np.append([0], rows.offsets))
        self.repeats, self.steps = repeats, steps
        # A full session would tell a policy that plans that nothing is left to plan for.
        self.kept_of_full = steps // 2 if plans else steps
        self.now = 0.0 if rows.time is None else rows.time.max()

    def situation(self, visits: Sequence[Visit], items: int) -> tuple[Events, Feedback]:
        """The histories, and the sessions so far. `items` pads the latter."""
        users = np.array([visit.user for visit in visits])
        history, answers = self._with_newcomer.take(users - NEW_USER), [visit.answers for visit in visits]
        if not self.repeats and any(answers):
            # An item counts once, by its latest answer.
            answers = [own if len(dict(own)) == len(own) else _latest(own) for own in answers]
            answered = np.zeros(len(visits) * items, bool)
            answered[[row * items + item for row, own in enumerate(answers) for item, _ in own]] = True
            if (again := answered[history.cells(items)]).any():
                history = history.where(~again)
        # Answers that an episode has no room for count as history.
        cuts = [len(own) - self.kept_of_full if len(own) >= self.steps else 0 for own in answers]
        overflow = None
        if any(cuts):
            item, liked = np.array([pair for own, cut in zip(answers, cuts, strict=True) for pair in own[:cut]]).T
            overflow = Events(offsets_of(np.array(cuts)), item, liked > 0)
            history = self._extended(history, overflow)
        sessions = [own[cut:][::-1] for own, cut in zip(answers, cuts, strict=True)]
        width = max(map(len, sessions))
        padded = np.array([own + [(items, False)] * (width - len(own)) for own in sessions], int)
        shown, liked = padded.reshape(len(visits), width, 2).transpose(2, 0, 1)
        return history, Feedback(users, shown.copy(), liked > 0, overflow=overflow)

    def _extended(self, history: Events, later: Events) -> Events:
        ends = history.offsets[1:].repeat(later.lengths)
        time = None if history.time is None else np.insert(history.time, ends, self.now)
        item, liked = np.insert(history.item, ends, later.item), np.insert(history.liked, ends, later.liked)
        return Events(history.offsets + later.offsets, item, liked, time)


def _latest(answers: list[tuple[int, bool]]) -> list[tuple[int, bool]]:
    places = {item: place for place, (item, _) in enumerate(answers)}
    return [answers[place] for place in sorted(places.values())]
