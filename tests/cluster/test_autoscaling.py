"""Ray's own autoscaler, whose fake provider starts each worker as processes of the same host."""

import json

import torch

from tests.cluster.hosts import Host, need, wait_for
from tests.support import TINY, as_options

HEAD = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
CLUSTER = {
    "cluster_name": "test",
    "max_workers": 1,
    "provider": {
        # By its own name the provider wants a file of defaults that Ray's wheel leaves out.
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD,
    },
    "auth": {},
    "cluster_synced_files": [],
    "file_mounts": {},
    "idle_timeout_minutes": 5,
    "setup_commands": [],
    "head_setup_commands": [],
    "worker_setup_commands": [],
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": {"resources": {"CPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 1},
    },
}


def test_a_cluster_without_workers_is_waited_for(tmp_path):
    need()
    host = Host("head", tmp_path, environment={"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64})
    try:
        (host.home / "cluster.json").write_text(json.dumps(CLUSTER))
        fake = ["RAY_FAKE_CLUSTER=1", f"RAY_OVERRIDE_NODE_ID_FOR_TESTING={HEAD}", "RAY_enable_autoscaler_v2=1"]
        fake += [f"RAY_CLOUD_INSTANCE_ID={HEAD}"]
        head = ["ray", "start", "--head", "--num-cpus=0", "--include-dashboard=false", "--block"]
        host.start("env", *fake, *head, "--autoscaling-config=cluster.json")
        wait_for(lambda: "Ray runtime started" in host.output)
        result = host.run("rllib-rec", "train", "--out", "run", "--address", "auto", *as_options(TINY))
        assert result.returncode == 0, result.stderr
        memory = "0.8 GB" if torch.version.cuda else "0.6 GB"
        assert f"Waiting for nodes, for up to 10 minutes. A trial needs (1 CPU, {memory})" in result.stderr
        assert "t0000  finished" in result.stderr
    finally:
        host.power_off()
