"""What a trial needs of a cluster, and the checks that keep a sweep from waiting for ever."""

import socket
import sys
import time
import uuid
from collections import Counter
from collections.abc import Mapping
from urllib.parse import urlsplit

import ray
from ray.util import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rllib_rec.config import Config
from rllib_rec.data.dataset import Dataset
from rllib_rec.errors import ClusterRefused, UserError
from rllib_rec.runs.folder import UNFINISHED, Folder
from rllib_rec.runs.run import Run
from rllib_rec.sweep.memory import process_bytes

SCALE_UP_SECONDS, PROBE_SECONDS = 600, 60
WAITING = "Waiting for nodes"

Bundle = dict[str, float]


def is_cluster(address: str | None) -> bool:
    """Call once Ray is running."""
    return address not in (None, "local") or len(ray.nodes()) > 1


def bundles(config: Config, datasets: dict[str, Dataset], reserve_memory: bool) -> list[Bundle]:
    """In RLlib's order: the main process, the runners, the learners."""
    resources = config.resources
    cpus = [resources.cpus] + [1] * (resources.runners + resources.learners)
    wanted = [
        {"CPU": count, "GPU": resources.gpus, "memory": size * reserve_memory}
        for count, size in zip(cpus, process_bytes(config, datasets), strict=True)
    ]
    return [{name: amount for name, amount in bundle.items() if amount} for bundle in wanted]


def require_fit(run: Run, datasets: dict[str, Dataset], address: str | None) -> list[Bundle]:
    """Refuses a Ray that cannot run the sweep, and returns what each trial asks of it."""
    needs = bundles(run.config, datasets, reserve_memory=is_cluster(address))
    require_resources(needs, wait=is_cluster(address))
    if is_cluster(address):
        require_shared_storage(run.folder)
    return needs


def require_listening(address: str | None) -> None:
    """Ray itself retries a dead address for minutes."""
    if address in (None, "auto", "local"):
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        port = parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        if parts.scheme not in ("", "http", "https") or not port:
            raise ValueError("it is neither HOST:PORT nor http://HOST:PORT")
        socket.create_connection((parts.hostname, port), timeout=10).close()
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Ray answers at {address}: {error}. Give the head's HOST:6379, or http://HOST:8265 for a job."
        ) from None


def require_resources(needs: list[Bundle], wait: bool) -> None:
    def shortage() -> str | None:
        nodes = [Counter(node["Resources"]) for node in ray.nodes() if node["Alive"]]
        offered = "; ".join(dict.fromkeys(map(_in_words, nodes)))
        wanted = " + ".join(map(_in_words, needs))
        return None if _fits(needs, nodes) else f"A trial needs {wanted}, and the nodes have {offered}"

    if wait and (short := shortage()):
        print(f"{WAITING}, for up to {SCALE_UP_SECONDS // 60} minutes. {short}.", file=sys.stderr, flush=True)
        # An autoscaler adds nodes for a pending group, but takes a node type that declares no memory to have none.
        groups = [placement_group(needs), placement_group([need | {"memory": 0} for need in needs])]
        deadline = time.monotonic() + SCALE_UP_SECONDS
        try:
            while shortage() and time.monotonic() < deadline:
                time.sleep(0.5)
        finally:
            for group in groups:
                remove_placement_group(group)
    if short := shortage():
        raise ClusterRefused(f"{short}: lower `resources` or add nodes.")


def _in_words(resources: Mapping[str, float]) -> str:
    words = [f"{resources.get('CPU', 0):g} CPU"]
    words += [f"{resources['GPU']:g} GPU"] if resources.get("GPU") else []
    words += [f"{resources['memory'] / 1e9:.1f} GB"] if resources.get("memory") else []
    return f"({', '.join(words)})"


def _fits(needs: list[Bundle], nodes: list[Counter]) -> bool:
    free = [node.copy() for node in nodes]
    for need in needs:
        node = next((node for node in free if all(node[name] >= amount for name, amount in need.items())), None)
        if node is None:
            return False
        node.subtract(need)
    return True


def require_shared_storage(folder: Folder) -> None:
    """Every node that can run a trial must read what the driver wrote, and write there too."""
    name = f".{uuid.uuid4().hex}{UNFINISHED}"
    folder.write(name, b"")
    try:
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        probes = [
            _probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(
                folder, name
            )
            for node in nodes
        ]
        for node, probe in zip(nodes, probes, strict=True):
            try:
                ray.get(probe, timeout=PROBE_SECONDS)
            except ray.exceptions.RayError as error:
                raise ClusterRefused(
                    f"Node {node['NodeManagerAddress']} cannot use {folder}: {str(error).strip().splitlines()[-1]}\n"
                    "Every node needs rllib-rec installed, and --out must be a folder that all share or an s3:// URI."
                ) from None
    finally:
        folder.remove(name)


@ray.remote(num_cpus=0)
def _probe(folder: Folder, name: str) -> None:
    folder.write(name, folder.read(name))
