"""`inspect`: how a log is read, and the first error that training would report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rllib_rec.config import Config
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import read_source, with_data
from rllib_rec.data.split import settled
from rllib_rec.errors import UserError


def inspect(
    data: str | Path | pd.DataFrame | pa.Table = "synthetic", settings: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """What was understood of a log, as a table of one row."""
    return pd.DataFrame([inspect_log(*with_data(load_config(None, settings), data))])


def inspect_log(config: Config, frame: pd.DataFrame | pa.Table | None = None) -> dict[str, Any]:
    """Return one row of plain values. `problem` is the error that would stop training."""
    reading = read_source(config.data, frame)
    try:
        reading.reject_outliers(config.data)
        dataset = prepare(reading.log, settled(config, reading.log), factorize=False)
    except UserError as error:
        return reading.row(config.data, None, str(error))
    return reading.row(config.data, dataset, None)
