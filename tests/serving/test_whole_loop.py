"""From a trained model to the next one, on loopback."""

import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd
import pytest

import rllib_rec
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.sweep.checks import require_buildable
from tests.serving.support import timed_frame


@contextmanager
def server(*arguments):
    words = [sys.executable, "-m", "rllib_rec", "serve", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.terminate()


def click_chance(user, item):
    return 0.7 if (int(user) + int(item)) % 3 == 0 else 0.1


def test_serve_estimate_retrain_and_swap(yesterday, tmp_path):
    model, shown = shutil.copytree(yesterday / "model", tmp_path / "model"), tmp_path / "shown.jsonl"
    random, users = np.random.default_rng(0), range(1, 151)
    with server(model, "--explore", 0.3, "--impressions", shown) as client:
        assert client.get("/health", headers={"Host": "elsewhere.example"}).status_code == 400
        for user in [*users] * 3:
            for each in client.post("/recommend", json={"user": user, "k": 5}).json()["items"]:
                if random.random() < click_chance(user, each["item"]):
                    assert client.post("/click", json={"user": user, "item": each["item"]}).status_code == 204

        lists = rllib_rec.load(model).recommend(users, k=5)
        truth = np.mean([*map(click_chance, lists["user"], lists["item"], strict=True)])
        estimates = rllib_rec.estimate(model, shown, k=5).query("model == 'policy'")
        # The server's draws are not seeded. This is five standard errors.
        assert estimates["value"].tolist() == pytest.approx([truth] * 3, abs=0.06)

        sessions = load_config("sessions", {"data.source": str(shown)})
        dataset = prepare(load_log(sessions.data), sessions)
        assert (len(set(dataset.train.session)), set(dataset.train.position)) == (108, {1, 2, 3, 4, 5})
        require_buildable(sessions, dataset)

        impressions = pd.read_json(shown, lines=True, dtype={"user": str, "item": str})
        newer = pd.concat([timed_frame(), impressions.assign(rating=1 + 4 * impressions["click"])], join="inner")
        newer.loc[newer["user"] == "1", "user"] = "renamed"
        rllib_rec.train(out=tmp_path / "run", data=newer, start_from=model)
        rllib_rec.export(tmp_path / "run", tmp_path / "today")

        deadline = time.monotonic() + 120

        def ask_until_known(_):
            answers = []
            while time.monotonic() < deadline and (not answers or answers[-1]["new_user"]):
                answers.append(client.post("/recommend", json={"user": "renamed"}).raise_for_status().json())
            return answers

        with ThreadPoolExecutor(4) as pool:
            asking = pool.map(ask_until_known, range(4))
            shutil.copytree(tmp_path / "today", model, dirs_exist_ok=True)
            for answers in asking:
                assert (answers[0]["new_user"], answers[-1]["new_user"]) == (True, False)
                assert {len(answer["items"]) for answer in answers} == {10}
