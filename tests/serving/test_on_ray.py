import pickle
import socket

import httpx
import numpy as np
import pytest
from ray import serve, tune

import rllib_rec
from rllib_rec.data.feedback import Feedback
from rllib_rec.errors import UserError
from rllib_rec.serving.http.app import TOKEN_VARIABLE
from rllib_rec.sweep.deployment import build
from tests.serving.support import timed_frame
from tests.support import TINY


def test_a_stock_tuners_checkpoint_is_served(embedded_ray, tmp_path):
    timed_frame().to_csv(log := tmp_path / "log.csv", index=False)
    config = rllib_rec.DDPGConfig().environment(env_config=TINY | {"data.source": str(log), "split.by": "random"})
    run_config = tune.RunConfig(storage_path=str(tmp_path), stop={"training_iteration": 1}, verbose=0)
    (result,) = tune.Tuner(rllib_rec.DDPG, param_space=config, run_config=run_config).fit()
    model, restored = rllib_rec.load(result.checkpoint.path), rllib_rec.DDPG.from_checkpoint(result.checkpoint.path)
    user = np.array([model.visit(1).user])
    expected = restored.served_agent().scores(model.histories.rows.take(user), Feedback.before_any(user))
    restored.stop()
    assert model.score(1, model.items) == pytest.approx(expected[0].numpy(), abs=1e-5)
    timed_frame()[1:].to_csv(log, index=False)
    with pytest.raises(UserError, match="other rows"):
        rllib_rec.load(result.checkpoint.path)


def test_a_checkpoint_runs_no_code(tmp_path):
    class Toucher:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    (tmp_path / "algorithm_state.pkl").write_bytes(pickle.dumps({"ddpg": Toucher()}))
    with pytest.raises(UserError, match="no checkpoint"):
        rllib_rec.load(tmp_path)
    assert not (tmp_path / "touched").exists()


def test_the_app_runs_on_ray_serve(yesterday, monkeypatch):
    arguments = {"model": str(yesterday / "model")}
    with pytest.raises(UserError, match=TOKEN_VARIABLE):
        build(arguments)
    monkeypatch.setenv(TOKEN_VARIABLE, "s" * 16)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve.start(http_options={"host": "127.0.0.1", "port": port})
    try:
        serve.run(build(arguments))
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
            assert client.post("/recommend").status_code == 401
            answer = client.post("/recommend", json={"user": 1}, headers={"Authorization": "Bearer " + "s" * 16})
    finally:
        serve.shutdown()
    assert [each["item"] for each in answer.json()["items"]] == rllib_rec.load(yesterday / "model").recommend(1)[
        "item"
    ].tolist()
