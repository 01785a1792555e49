"""Serving beside implicit's iALS, a busy machine, explanations, and `train --from`. Figures are in docs/serving.md."""

import asyncio
import json
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from threadpoolctl import threadpool_limits

import rllib_rec
from benchmarks.common import arguments, command, print_markdown
from benchmarks.serving_peer import fitted_peer
from rllib_rec.algorithms.loop import LocalLoop
from rllib_rec.blocks import threads
from rllib_rec.config.loading import load_config
from rllib_rec.data.dataset import prepare
from rllib_rec.data.sources import load_log
from rllib_rec.data.split import settled
from rllib_rec.runs.folder import Folder
from rllib_rec.serving.explanation import Comparison
from rllib_rec.serving.loading import write_model

CLIENTS, TURNS = 32, 3
LARGE = {"data.synthetic.users": 20_000, "data.synthetic.items": 100_000, "data.synthetic.rows": 1_000_000}


def model_in(folder, data):
    """The cost of serving does not depend on how long the ranker was trained."""
    if not (folder / "model").exists():
        source = (
            LARGE | {"ranking.updates": 20, "evaluation.max_users": 200} if data == "large" else {"data.source": data}
        )
        config = load_config({"algorithm": "supervised", "critic.combiner": "none"} | source)
        config = settled(config, log := load_log(config.data))
        with threads(1):
            loop = LocalLoop(config, prepare(log, config, "test"))
            loop.iterate()
        write_model(Folder.at(folder / "model"), config, loop.trainer.served, log, {})
    return folder / "model"


def requests_for(model, count):
    """Known users, each with three answers."""
    random, users, items = np.random.default_rng(0), model.users.to_pylist(), model.items.to_pylist()
    return [
        {"user": users[user], "feedback": [[items[item], liked] for item, liked in zip(own, (1, 0, 1), strict=True)]}
        for user, own in zip(
            random.integers(len(users), size=count), random.integers(len(items), size=(count, 3)), strict=True
        )
    ]


def spread(values, digits=2):
    return f"{np.median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"


def calls(folder, data):
    model = rllib_rec.load(model_in(folder, data))
    (peer, likes), asks = fitted_peer(model), requests_for(model, 300)
    users = [model.visit(ask["user"]).user for ask in asks]
    sides = {
        "`recommend`, with three answers": lambda: [model.recommend(**ask) for ask in asks],
        "`recommend`, without feedback": lambda: [model.recommend(ask["user"]) for ask in asks],
        "`recommend`, 300 users in one call": lambda: model.recommend([ask["user"] for ask in asks]),
        "implicit, `recalculate_user`": lambda: [peer.recommend(u, likes[u], recalculate_user=True) for u in users],
    }
    times = {name: [] for name in sides}
    with threads(1), threadpool_limits(1):
        for _ in range(TURNS + 1):
            for name, work in sides.items():
                started = np.array([time.process_time(), time.perf_counter()])
                work()
                times[name].append(([time.process_time(), time.perf_counter()] - started) * 1000 / len(asks))
    for name, turns in times.items():
        cpu, wall = np.transpose(turns[1:])
        yield {"Call": name, "CPU ms a list": spread(cpu), "Wall ms": spread(wall)}


@contextmanager
def running(words):
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield psutil.Process(process.pid), int(re.search(r"127\.0\.0\.1:(\d+)", process.stderr.readline())[1])
        finally:
            process.terminate()


async def latencies(port, asks):
    """Each client sends its next request when it has the answer to its last."""

    async def client(bodies):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        head, waits = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n", []
        for body in bodies:
            started = time.perf_counter()
            writer.write(head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            headers = await reader.readuntil(b"\r\n\r\n")
            answer = await reader.readexactly(int(re.search(rb"content-length: (\d+)", headers)[1]))
            waits.append(time.perf_counter() - started)
            assert answer.count(b'"score"') == 10, answer
        writer.close()
        return waits

    bodies = [json.dumps(ask).encode() for ask in asks]
    return np.concatenate(await asyncio.gather(*(client(bodies[number::CLIENTS]) for number in range(CLIENTS))))


def loaded(process, port, asks):
    started, cpu = time.perf_counter(), sum(process.cpu_times()[:2])
    waits = asyncio.run(latencies(port, asks))
    seconds = time.perf_counter() - started, sum(process.cpu_times()[:2]) - cpu
    return *(len(asks) / each for each in seconds), *np.percentile(waits * 1000, [50, 99])


def servers(folder, data):
    path = model_in(folder, data)
    asks = requests_for(rllib_rec.load(path), 640 if data == "large" else 3200)
    sides = {
        "`serve`": command("serve", path, "--port", 0),
        "FastAPI and implicit": [sys.executable, "-m", "benchmarks.serving_peer", path],
    }
    with ExitStack() as stack:
        started = {name: stack.enter_context(running(words)) for name, words in sides.items()}
        for each in started.values():
            loaded(*each, asks[:CLIENTS])
        turns = np.array([[loaded(*each, asks) for each in started.values()] for _ in range(TURNS)])
    columns = ("Requests a second", "A CPU second", "p50 ms", "p99 ms")
    for name, own in zip(sides, turns.transpose(1, 2, 0), strict=True):
        yield {"Server": name} | {column: spread(values, 0) for column, values in zip(columns, own, strict=True)}


def memory(folder, data):
    path, logged = model_in(folder, data), ("--explore", 0.1, "--impressions", folder / "shown.jsonl")
    asks = requests_for(rllib_rec.load(path), 100_000)
    with running(command("serve", path, "--port", 0, *logged)) as (process, port):
        for start in range(0, len(asks), 20_000):
            rate = loaded(process, port, asks[start : start + 20_000])[1]
            yield {"Requests": start + 20_000, "MB": process.memory_info().rss >> 20, "A CPU second": round(rate)}
    (folder / "shown.jsonl").unlink()


def children_cpu(words):
    """With the thread pools at their defaults."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    printed = subprocess.run(words, check=True, capture_output=True, env=environment).stdout
    return float(printed) if words[1] == "-c" else sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def busy(folder, data):
    rllib_rec.train({"train.iterations": 2}, out=folder / "busy", data=data)
    rllib_rec.export(folder / "busy", folder / "busy-model")
    script = (
        "import sys, time, rllib_rec; m = rllib_rec.load(sys.argv[1]); started = time.process_time()\n"
        "for user in m.users.to_pylist()[:600]: m.recommend(user), m.score(user, m.items[:1])\n"
        "for user in m.users.to_pylist()[:20]: m.explain(user)\n"
        "print(time.process_time() - started)"
    )
    for name in ("`recommend`, `score`, `explain`", "`export --refit`"):
        seconds = []
        for spins in (False, True):
            refit = command("export", folder / "busy", "--refit", "--out", folder / f"refit-{spins}")
            with subprocess.Popen([sys.executable, "-c", f"while {spins}: pass"]) as other:
                try:
                    seconds.append(
                        children_cpu(
                            refit if "refit" in name else [sys.executable, "-c", script, folder / "busy-model"]
                        )
                    )
                finally:
                    other.kill()
        yield {"Work": name, "CPU s alone": f"{seconds[0]:.1f}", "Beside a busy process": f"{seconds[1]:.1f}"}


def explanations(folder, data):
    model, random = rllib_rec.load(model_in(folder, data)), np.random.default_rng(0)
    wins, errors, seconds = [], [], []
    for user in random.choice(model.users.to_pylist(), 200, replace=False):
        started = time.process_time()
        table = model.explain(user)
        seconds.append(time.process_time() - started)
        pair = table.loc[0, ["item", "versus"]].tolist()
        errors.append(abs(table["score"].sum() - np.subtract(*model.score(user, pair))))
        history, feedback = model.histories.situation([model.visit(user)], len(model.items))
        (named,) = model.catalogue.indices(table["earlier_item"].dropna().iloc[0])
        removed = np.array([named, random.choice(history.item[history.item != named])])
        asked = Comparison(history, feedback, model.catalogue.indices(pair).tolist())
        gaps = asked.without(removed, len(model.items)).gap(model.agent)
        wins.append(gaps[0] < gaps[1])
    yield {
        "Named beats random": np.mean(wins),
        "Largest error": f"{max(errors):.1g}",
        "CPU ms": spread(np.array(seconds) * 1000, 0),
    }


def continuing(folder, data):
    """Yesterday's log is the first 95% of the rows by time."""
    log = load_log(load_config({"data.source": data}).data)
    ids = {
        kind: table[kind].take(rows)
        for kind, table, rows in [("user", log.users, log.user), ("item", log.items, log.item)]
    }
    frame = pd.DataFrame(ids | {"rating": log.rating, "time": log.time})
    settings = {"algorithm": "supervised", "data.items": log.items}
    rllib_rec.train(settings, out=folder / "yesterday", data=frame[log.time <= np.quantile(log.time, 0.95)])
    for name, config, start in [("afresh", settings, None), ("`--from`", None, folder / "yesterday")]:
        started = time.perf_counter()
        trial = rllib_rec.train(config, out=folder / name.strip("`-"), data=frame, start_from=start).iloc[0]
        figures = {"Validation NDCG@10": f"{trial['full_ndcg_at_10']:.4f}", "Iterations": trial["iteration"]}
        yield {
            "Run": name,
            **figures,
            "Trial s": round(trial["seconds"]),
            "In all s": round(time.perf_counter() - started),
        }


if __name__ == "__main__":
    parts = {part.__name__: part for part in (calls, servers, memory, busy, explanations, continuing)}
    given = arguments(__doc__, data="ml-1m", parts=",".join(parts), keep="")
    with tempfile.TemporaryDirectory() as temporary:
        for name in given.parts.split(","):
            print_markdown(list(parts[name](Path(given.keep or temporary), given.data)))
