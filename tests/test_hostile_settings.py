import pickle
import time

import numpy as np
import pandas as pd
import pytest

from rllib_rec.config.loading import load_config, parse_changes
from rllib_rec.errors import UserError


def doubling(wrap):
    lines = [f"a{at}: &a{at} {wrap(', '.join([f'*a{at - 1}'] * 9))}" for at in range(1, 10)]
    return "\n".join(["a0: &a0 {k: 1}", *lines])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (doubling("[{}]".format), "more than 100,000 values"),
        (doubling("{{<<: [{}]}}".format), "more than 100,000 values"),
        ("env: &a {x: *a}", "holds itself"),
        ("seed: " + "[" * 50 + "]" * 50, "deep"),
        ("seed: " + "[" * 600 + "]" * 600, "deep"),
    ],
    ids=["aliases", "merges", "loop", "deep", "too deep to parse"],
)
def test_a_config_that_explodes_is_refused_at_once(tmp_path, text, message):
    (tmp_path / "config.yaml").write_text(text)
    start = time.process_time()
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "config.yaml")
    assert time.process_time() - start < 3


def test_a_loop_is_refused_from_anywhere_and_an_alias_is_not(tmp_path):
    loop = {}
    loop["env"] = loop
    for attempt in (lambda: load_config(loop), lambda: load_config(None, loop), lambda: parse_changes(["a=[&a [*a]]"])):
        with pytest.raises(UserError, match="holds itself"):
            attempt()
    (tmp_path / "config.yaml").write_text("seed: &seed 3\nsplit: {seed: *seed}")
    assert load_config(tmp_path / "config.yaml").split.seed == 3


@pytest.mark.parametrize("values", [np.arange(2), range(2), pd.Series([0, 1]), [np.int64(0), np.float32(1)]])
def test_a_search_takes_arrays(values):
    for config in (load_config({"search": {"seed": values}}), load_config(None, {"search.seed": values})):
        assert config.search == {"seed": [0, 1]}


def test_a_message_cannot_steer_the_terminal():
    error = pickle.loads(pickle.dumps(UserError("No user \x1b[2J\x9b\r\u202ezoé.\nTry again.")))
    assert str(error) == "No user \\x1b[2J\\x9b\\r\\u202ezoé.\nTry again."
