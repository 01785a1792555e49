import io
import json
import shutil
import zlib
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy

import rllib_rec
from rllib_rec.errors import UserError
from rllib_rec.runs.files import read_arrays, read_tree, write_arrays
from rllib_rec.runs.folder import Damaged, Folder
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import MODEL_FILE, TRAINING_FILE

FORMAT_1 = Path(__file__).parents[1] / "stored/format_1/run"


def parquet():
    pq.write_table(pa.table({"a": [1, 2, 3]}), sink := io.BytesIO())
    return sink.getvalue()


PLAIN = {
    "object.json": b'{"a": 1}',
    "list.json": b"[1, 2]",
    "a.safetensors": safetensors.numpy.save({"a": np.arange(3)}, {"by": "me"}),
    "a.parquet": parquet(),
}


@pytest.fixture
def folder(tmp_path):
    for name, content in PLAIN.items():
        Folder.at(tmp_path).write(name, content)
    return Folder.at(tmp_path)


def test_other_readers_open_the_files(folder, tmp_path):
    assert json.loads((tmp_path / "object.json").read_text())["a"] == 1
    with safetensors.safe_open(tmp_path / "a.safetensors", "np") as file:
        assert (file.get_tensor("a").tolist(), file.metadata()["by"]) == ([0, 1, 2], "me")
    assert pq.read_table(tmp_path / "a.parquet")["a"].to_pylist() == [1, 2, 3]
    assert duckdb.execute("select sum(a) from read_parquet(?)", [f"{folder}/a.parquet"]).fetchone() == (6,)


@pytest.mark.parametrize("name", PLAIN)
def test_the_checksum_is_the_crc_of_all_other_bytes(folder, name):
    before, mark, after = folder.read(name).partition(b'"crc32":"')
    assert int(after[:8], 16) == zlib.crc32(before + mark + after[8:])


@pytest.mark.parametrize("name", PLAIN)
def test_any_changed_byte_any_cut_and_a_stripped_checksum_are_damage(folder, tmp_path, name):
    whole = folder.read(name)
    flipped = [whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(len(whole))]
    for content in [*flipped, *(whole[:end] for end in range(len(whole))), bytes(len(whole)), PLAIN[name]]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(Damaged, match=f"{name} is damaged"):
            folder.read(name)


@pytest.mark.parametrize("value", [{}, [], {"a": [1]}, [{"a": None}], "text"])
def test_json_comes_back_as_written_and_can_be_copied(folder, value):
    folder.write_json("a.json", value)
    folder.write("copy.json", folder.read("a.json"))
    assert folder.read_json("a.json") == folder.read_json("copy.json") == value


def test_arrays_keep_their_order_and_shape(folder):
    arrays = {"turned": np.arange(6).reshape(2, 3).T, "scalar": np.array(1.5), "empty": np.zeros((0, 2))}
    write_arrays(folder, "b.safetensors", arrays)
    for key, array in read_arrays(folder, "b.safetensors").items():
        np.testing.assert_array_equal(array, arrays[key], strict=True)


def test_an_upgraded_run_knows_its_old_files_from_stripped_and_changed_ones(tmp_path):
    path = shutil.copytree(FORMAT_1, tmp_path / "run")
    Run(path).upgrade()
    assert json.loads((path / "run.json").read_text())["format_version"] == 3
    trial = Run(path).trial("t0000")
    assert (trial.damage, len(trial.history)) == (None, 1)
    assert read_tree(trial.checkpoint(1), TRAINING_FILE)["updates"] == 20

    old = Path(trial.checkpoint(1).path) / MODEL_FILE
    shutil.copytree(old.parent, trial.checkpoint(2).path)
    old.write_bytes(old.read_bytes()[:-4] + b"1234")
    for iteration in (1, 2):
        with pytest.raises(Damaged):
            read_arrays(trial.checkpoint(iteration), MODEL_FILE)


def test_a_record_stripped_of_its_checksum_is_not_format_1(tmp_path):
    path = shutil.copytree(FORMAT_1, tmp_path / "run")
    run = Run(path)
    run.upgrade()
    (path / "run.json").write_text(json.dumps(run.record))
    with pytest.raises(Damaged, match=r"run\.json is damaged"):
        Run(path)


def test_a_format_1_run_resumes_though_more_of_its_file_is_read_today(tmp_path):
    path = shutil.copytree(FORMAT_1, tmp_path / "run")
    log = Run(path).log()
    rows = {"user": log.users["user"].take(log.user), "item": log.items["item"].take(log.item), "rating": log.rating}
    frame = pa.table(rows | {"timestamp": np.arange(len(log.user))}).to_pandas()
    frame.to_csv(tmp_path / "log.csv", index=False)
    record = json.loads((path / "run.json").read_text())
    record["config"]["data"]["source"] = str(tmp_path / "log.csv")
    (path / "run.json").write_text(json.dumps(record))
    for _ in range(2):
        assert rllib_rec.resume(path)["status"].tolist() == ["finished"] * 2
    assert Run(path).record["format_version"] == 3
    frame[1:].to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(UserError, match="has changed"):
        rllib_rec.resume(path)


def test_a_mistyped_key_in_a_format_1_record_is_named(tmp_path):
    (tmp_path / "run.json").write_text((FORMAT_1 / "run.json").read_text().replace('"theta"', '"thtea"'))
    with pytest.raises(UserError, match="thtea"):
        Run(tmp_path)
