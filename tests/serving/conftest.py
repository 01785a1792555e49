import pytest

import rllib_rec
from tests.serving.support import items_frame, timed_frame
from tests.support import TINY


@pytest.fixture(scope="session")
def yesterday(embedded_ray, tmp_path_factory):
    """A folder with a `run` on the first 95% of the timed log, and its exported `model`."""
    folder, frame = tmp_path_factory.mktemp("yesterday"), timed_frame()
    settings = {"data.items": items_frame(), "env.fatigue": True}
    rllib_rec.train(TINY, out=folder / "run", data=frame[frame["time"].rank(pct=True) <= 0.95], settings=settings)
    rllib_rec.export(folder / "run", folder / "model")
    return folder
