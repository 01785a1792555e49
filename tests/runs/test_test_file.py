"""A run keeps its own copy of `split.test`."""

import shutil

import pytest

from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare_test_cases
from rllib_rec.data.sources import load_log
from rllib_rec.errors import UserError
from rllib_rec.runs.folder import RUN_FILE, Folder
from rllib_rec.runs.run import TEST_LOG, Run
from tests.support import TINY


def write_test_file(path, user_count):
    path.write_text("user,item\n" + "".join(f"new{user},7\n" for user in range(user_count)))


def count_test_users(directory):
    run = Run(directory)
    return len(prepare_test_cases(run.log(), run.config).users)


@pytest.fixture
def run(tmp_path):
    write_test_file(tmp_path / "test.csv", 6)
    config = load_config(TINY, {"split.test": str(tmp_path / "test.csv")})
    return Run.create(Folder.at(tmp_path / "run"), config, load_log(config.data))


def test_the_test_cases_survive_a_changed_file_and_a_moved_run(run, tmp_path):
    write_test_file(tmp_path / "test.csv", 9)
    assert count_test_users(tmp_path / "run") == 6
    (tmp_path / "test.csv").unlink()
    assert count_test_users((tmp_path / "run").rename(tmp_path / "moved")) == 6


def test_without_the_copy_only_the_unchanged_file_is_accepted(run, tmp_path):
    shutil.rmtree(tmp_path / "run" / TEST_LOG)
    assert count_test_users(tmp_path / "run") == 6
    write_test_file(tmp_path / "test.csv", 9)
    with pytest.raises(UserError, match=r"does not have the rows that split\.test had"):
        count_test_users(tmp_path / "run")


def test_a_run_without_a_test_fingerprint_reads_the_path_and_says_so(run, tmp_path, caplog):
    shutil.rmtree(tmp_path / "run" / TEST_LOG)
    run.folder.write_json(RUN_FILE, {key: value for key, value in run.record.items() if key != "test_fingerprint"})
    write_test_file(tmp_path / "test.csv", 9)
    assert count_test_users(tmp_path / "run") == 9
    assert "no copy or fingerprint of split.test" in caplog.text
