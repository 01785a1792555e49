"""A head and two workers, started with the commands of docker/compose.yaml."""

import json
import os
import secrets
import shlex
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import rllib_rec
from tests.cluster.hosts import Host, need, wait_for
from tests.support import TINY, ratings_frame

DOCKER = Path(__file__).parents[2] / "docker"
SERVICES = yaml.safe_load((DOCKER / "compose.yaml").read_text())["services"]
ADDRESSES = {"head": "10.77.0.1", "first": "10.77.0.2", "second": "10.77.0.3"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    need()
    folder = tmp_path_factory.mktemp("cluster")
    private = folder / "private"
    private.mkdir()
    ratings_frame().to_csv(private / "ratings.csv", index=False)
    settings = {key: value for key, value in TINY.items() if not key.startswith("data.synthetic.")}
    (folder / "tiny.yaml").write_text(yaml.safe_dump(settings | {"search.noise.sigma": [0, 0.3]}))
    environment = SERVICES["head"]["environment"] | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    names, hosts = "\n".join(f"{address} {name}" for name, address in ADDRESSES.items()), {}
    try:
        for name in ADDRESSES:
            hosts[name] = Host(name, folder, names, environment)
        head, *workers = hosts.values()
        head.shell(f"ip link add hub type bridge; ip address add {ADDRESSES['head']}/24 dev hub; ip link set hub up")
        head.start(*shlex.split(SERVICES["head"]["command"]))
        wait_for(lambda: "Ray runtime started" in head.output)
        head.shell(SERVICES["head"]["healthcheck"]["test"])
        for name, worker in list(hosts.items())[1:]:
            link = f"ip link add {name} netns {head.init.pid} type veth peer eth0 netns {worker.init.pid}"
            subprocess.run(shlex.split(link), check=True)
            head.shell(f"ip link set {name} master hub up")
            worker.shell(
                f"ip address add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up; mount -t tmpfs none {private}"
            )
            worker.start(*shlex.split(SERVICES["worker"]["command"]))
        wait_for(lambda: all("Ray runtime started" in worker.output for worker in workers))
        sweep = ["rllib-rec", "sweep", folder / "tiny.yaml", "--data", private / "ratings.csv"]
        yield SimpleNamespace(folder=folder, private=private, sweep=sweep, **hosts)
    finally:
        for host in hosts.values():
            host.power_off()


def test_the_hosts_have_no_route_out_and_workers_no_data(cluster):
    assert "default" not in cluster.head.shell("ip route") + cluster.first.shell("ip route")
    assert cluster.first.shell(f"ls {cluster.private}") == ""


def test_a_folder_that_workers_cannot_see_is_refused(cluster):
    result = cluster.head.run(*cluster.sweep, "--out", cluster.private / "run", "--address", "head:6379")
    assert (result.returncode, "a folder that all share" in result.stderr) == (2, True), result.stderr


def test_a_wrong_token_is_refused(cluster):
    result = cluster.head.run(
        "env", "RAY_AUTH_TOKEN=wrong", *cluster.sweep, "--out", cluster.folder / "no", "--address", "http://head:8265"
    )
    assert (result.returncode, "did not take the job" in result.stderr) == (2, True), result.stderr


def test_a_sweep_goes_on_as_a_job_after_the_command_returns(cluster):
    out = cluster.folder / "job"
    result = cluster.head.run(*cluster.sweep, "--out", out, "--address", "http://head:8265", "--format", "json")
    assert result.returncode == 0, result.stderr
    assert {row["status"] for row in json.loads(result.stdout)} == {"running"}
    wait_for(lambda: not (out / "driver.json").exists())
    assert rllib_rec.trials(out)["status"].tolist() == ["finished"] * 2


def test_every_trial_finishes_though_a_worker_is_lost(cluster):
    """The sweep is the entrypoint of docker/rayjob.yaml, submitted as KubeRay does."""
    entrypoint = yaml.safe_load((DOCKER / "rayjob.yaml").read_text())["spec"]["entrypoint"]
    out = cluster.folder / "sweep"
    words = [*shlex.split(entrypoint.replace("/runs", str(cluster.folder))), "--data", cluster.private / "ratings.csv"]
    job = cluster.head.start("ray", "job", "submit", "--address", "http://head:8265", "--", *words)
    wait_for(lambda: (out / "trials").exists() and ADDRESSES["second"] in set(rllib_rec.history(out).get("node", [])))
    cluster.second.power_off()
    assert job.wait(timeout=240) == 0, cluster.head.output
    history = rllib_rec.history(out)
    assert rllib_rec.trials(out)["status"].tolist() == ["finished"] * 8
    assert history.groupby("trial_id")["iteration"].apply(list).tolist() == [[1, 2, 3, 4, 5]] * 8
    assert history.groupby("trial_id")["node"].nunique().max() == 2


def test_compose_accepts_the_file_and_wants_a_token():
    need("docker-compose")
    validate = ["docker-compose", "--file", DOCKER / "compose.yaml", "config", "--format", "json"]
    assert subprocess.run(validate, env={"PATH": os.environ["PATH"]}, capture_output=True).returncode != 0
    services = json.loads(subprocess.check_output(validate, env=os.environ | {"RAY_AUTH_TOKEN": "x"}))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
