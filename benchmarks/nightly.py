"""Nights of `serve`, `train --from` and `export` against simulated shoppers, whose true click rates are known."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import scipy.special
import scipy.stats

import rllib_rec
from benchmarks.common import arguments, command, print_markdown

USER_COUNT, ITEM_COUNT, TASTE_DIM, RATINGS_PER_USER = 1000, 400, 6, 30
VISITS_PER_DAY, LIST_LENGTH, RELOAD_TIMEOUT = 600, 10, 300
EXAMINATION_PROBABILITIES = np.arange(1, LIST_LENGTH + 1) ** -0.5


class Shop:
    """A shopper clicks an examined item by their hidden taste, times `repeat_factor` if they liked it before."""

    def __init__(self, seed, repeat_factor):
        self.rng, self.repeat_factor = np.random.default_rng(seed), repeat_factor
        tastes, embeddings = (self.rng.standard_normal((count, TASTE_DIM)) for count in (USER_COUNT, ITEM_COUNT))
        self.logits = 1.5 * tastes @ embeddings.T / TASTE_DIM**0.5 + self.rng.normal(-2, 0.7, ITEM_COUNT)
        self.liked, self.seen = np.zeros((2, USER_COUNT, ITEM_COUNT), bool)

    def sample_ratings(self):
        """Stars from before the first day. Shoppers tend to rate what suits them."""
        items = np.argsort(-self.logits / 2 - self.rng.gumbel(size=self.logits.shape))[:, :RATINGS_PER_USER].ravel()
        users = np.arange(USER_COUNT).repeat(RATINGS_PER_USER)
        ratings = np.ceil(self.logits[users, items] + self.rng.logistic(size=len(users)) + 3).clip(1, 5).astype(int)
        self.seen[users, items], self.liked[users, items] = True, ratings > 3
        times = 1_700_000_000 + 60 * self.rng.permutation(len(users))
        return pd.DataFrame({"user": users, "item": items, "rating": ratings, "time": times})

    def get_click_probabilities(self, users, items):
        """`items` has a last axis of LIST_LENGTH."""
        repeat_factors = np.where(self.liked[users, items], self.repeat_factor, 1)
        return scipy.special.expit(self.logits[users, items]) * repeat_factors * EXAMINATION_PROBABILITIES

    def simulate_day(self, client):
        for user in self.rng.integers(USER_COUNT, size=VISITS_PER_DAY).tolist():
            response = client.post("/recommend", json={"user": user, "k": LIST_LENGTH}).raise_for_status().json()
            items = np.array([int(entry["item"]) for entry in response["items"]])
            clicked = items[self.rng.random(LIST_LENGTH) < self.get_click_probabilities(user, items)]
            for item in clicked.tolist():
                client.post("/click", json={"user": user, "item": item}).raise_for_status()
            self.seen[user, items] = self.liked[user, clicked] = True

    def compute_click_rates(self, model_directory):
        """Each shopper's expected click rate: on the list as served, and on its best items that they never saw."""
        users = np.arange(USER_COUNT)[:, None]
        table = rllib_rec.load(model_directory).recommend(range(USER_COUNT), k=ITEM_COUNT)
        table = table[["user", "item"]].astype(int)
        lists = [
            rows.groupby("user").head(LIST_LENGTH)["item"].to_numpy().reshape(USER_COUNT, LIST_LENGTH)
            for rows in (table, table[~self.seen[table["user"], table["item"]]])
        ]
        return np.array([self.get_click_probabilities(users, items).mean(1) for items in lists])


@contextmanager
def start_server(model_link, impressions_file):
    words = command("serve", model_link, "--explore", 0.05, "--impressions", impressions_file, "--port", 0)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            with httpx.Client(base_url=url, trust_env=False, timeout=RELOAD_TIMEOUT) as client:
                yield client
        finally:
            process.terminate()


def deploy_model(client, model_link, model_directory):
    previous_load_time, deadline = client.get("/health").json()["loaded"], time.monotonic() + RELOAD_TIMEOUT
    subprocess.run(["ln", "-sfn", model_directory, model_link], check=True)
    while client.get("/health").json()["loaded"] == previous_load_time:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The server did not load {model_directory} within {RELOAD_TIMEOUT} s.")
        time.sleep(0.5)


def run_command(*words):
    return subprocess.run(command(*words), stdout=subprocess.PIPE, text=True, check=True).stdout


def run_nights(directory, options):
    shop = Shop(options.seed, options.repeat_factor)
    model_link, impressions_file, logged_row_count = directory / "current", directory / "shown.jsonl", 0
    shop.sample_ratings().to_csv(directory / "ratings.csv", index=False)
    run_command("train", "--data", directory / "ratings.csv", "--out", directory / "run-0")
    run_command("export", directory / "run-0", "--out", directory / "model-0")
    model_link.symlink_to(directory / "model-0")
    with start_server(model_link, impressions_file) as client:
        for night in range(1, options.nights + 1):
            shop.simulate_day(client)
            data_file, run_directory, model_directory = (
                directory / name for name in (f"rows-{night}.jsonl", f"run-{night}", f"model-{night}")
            )
            lines = impressions_file.read_text().splitlines(keepends=True)
            data_file.write_text("".join(lines[{"all": 0, "day": logged_row_count}[options.rows] :]))
            logged_row_count = len(lines)
            output = run_command("train", "--data", data_file, "--from", model_link, "--out", run_directory)
            # Forced, so that a rejection is reported and cannot hide a worse model.
            run_command("export", run_directory, "--out", model_directory, "--force")
            previous_rates, rates = map(shop.compute_click_rates, (model_link, model_directory))
            differences, standard_errors = (rates - previous_rates).mean(1), scipy.stats.sem(rates - previous_rates, 1)
            print(f"Night {night}: {output.splitlines()[0]}", file=sys.stderr)
            yield {
                "Night": night,
                "Click rate": f"{rates[0].mean():.4f}",
                "Difference": f"{differences[0]:+.4f} ± {standard_errors[0]:.4f}",
                "Difference on unseen items": f"{differences[1]:+.4f} ± {standard_errors[1]:.4f}",
                "Verdict of `train`": re.search(r"model (?:is|was) (.*) (?:than|from|with) the model", output)[1],
            }
            deploy_model(client, model_link, model_directory)
    first_rates = shop.compute_click_rates(directory / "model-0")
    print(f"The first model's click rate now: {first_rates[0].mean():.4f}; unseen items: {first_rates[1].mean():.4f}")


if __name__ == "__main__":
    options = arguments(__doc__, rows="all", nights=7, seed=0, repeat_factor=0.3, keep="")
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_markdown(list(run_nights(Path(options.keep or temporary_directory).absolute(), options)))
