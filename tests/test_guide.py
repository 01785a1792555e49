"""Runs the guide's code blocks as they are written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from rllib_rec.config.loading import load_config
from tests.support import ratings_frame

GUIDE = (Path(__file__).parents[1] / "docs/guide.md").read_text()


def blocks(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL))


def test_the_guide_works(tmp_path):
    ratings = ratings_frame()
    days = pd.to_timedelta(np.random.default_rng(0).integers(90, size=len(ratings)), "D")
    ratings.assign(time=pd.Timestamp("2026-03-01") + days).to_csv(tmp_path / "ratings.csv", index=False)
    items = ratings[["item"]].drop_duplicates()
    items.assign(title="Film " + items["item"], genres="Drama|Romance").to_csv(tmp_path / "items.csv", index=False)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for words in (["bash", "-ec", blocks("bash")], [sys.executable, "-c", blocks("python")]):
        result = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "Film " in result.stdout
    assert len(pd.read_parquet(tmp_path / "lists.parquet")) == 1500
    assert "supervised" in (tmp_path / "runs/first/report.html").read_text()
    assert load_config(yaml.safe_load(blocks("yaml"))).sweep.scheduler == "asha"
