import json

import psutil
import pytest

from tests.cluster.hosts import Host, need, wait_for
from tests.support import TINY, as_options

S3 = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_REGION": "us-east-1",
}


@pytest.fixture
def host(tmp_path):
    need()
    alone = Host("alone", tmp_path, environment=S3)
    yield alone
    alone.power_off()


def table(host, *arguments):
    result = host.run("rllib-rec", *arguments, "--format", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_a_sweep_on_s3_is_killed_and_resumed(host):
    need("weed")
    host.start(
        "weed",
        "server",
        "-s3",
        f"-dir={host.home}",
        "-ip=127.0.0.1",
        "-master.volumeSizeLimitMB=64",
        "-master.telemetry=false",
    )
    bucket = (
        "from pyarrow.fs import S3FileSystem as S3; "
        "S3(endpoint_override='http://127.0.0.1:8333', allow_bucket_creation=True).create_dir('runs/ready')"
    )
    wait_for(lambda: host.run("python", "-c", bucket).returncode == 0)

    out = "s3://runs/sweep"
    launcher = host.start(
        "rllib-rec",
        "sweep",
        "quickstart",
        "--out",
        out,
        *as_options(TINY | {"noise.theta": 1, "train.iterations": 8, "sweep.concurrency": 1}),
    )
    wait_for(lambda: "t0000  finished" in host.output or launcher.poll())
    psutil.Process(launcher.pid).children()[0].kill()
    launcher.wait()
    before = table(host, "trials", out, "--sort", "trial_id")
    assert [row["status"] for row in before] == ["finished", "interrupted"]

    after = sorted(table(host, "resume", out), key=lambda row: row["trial_id"])
    assert [row["status"] for row in after] == ["finished"] * 2
    assert after[0]["seconds"] == before[0]["seconds"]
    assert len(table(host, "recommend", out, "--user", 1)) == 10


def test_a_full_disk_loses_nothing(host):
    host.shell("mkdir disk; mount -t tmpfs -o size=1400k none disk")
    result = host.run("rllib-rec", "train", "--out", "disk/run", *as_options(TINY))
    assert (result.returncode, "No space left" in result.stderr) == (2, True), result.stderr
    assert [(row["status"], row["iteration"]) for row in table(host, "trials", "disk/run")] == [("interrupted", 1)]
    host.shell("mount -o remount,size=50m disk")
    assert [(row["status"], row["iteration"]) for row in table(host, "resume", "disk/run")] == [("finished", 2)]
