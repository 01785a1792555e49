"""Kill the driver at random moments, damage files, resume, and check that nothing is lost, doubled or left behind."""

import contextlib
import glob
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

import pandas as pd
import psutil

import rllib_rec
from benchmarks.common import arguments, command, print_markdown
from rllib_rec.runs.run import Run
from rllib_rec.runs.trial import MODEL_FILE, PLAN, PROGRESS, TRAINING_FILE

OBJECTIVE = "episode_return"
SMALL = {
    "sweep.objective": OBJECTIVE,
    "data.synthetic.users": 200,
    "data.synthetic.rows": 6000,
    "env.users": 64,
    "env.steps": 10,
    "train.iterations": 8,
    "train.steps_per_iteration": 640,
    "noise.theta": 0.15,
}
SWEEPS = {
    "grid": {},
    "optuna+asha": {
        "sweep.searcher": "optuna",
        "sweep.scheduler": "asha",
        "sweep.trials": 8,
        "search.noise.sigma": "{low: 0, high: 1}",
    },
    "pbt": {"sweep.scheduler": "pbt"},
    "algorithms": {"search": "{algorithm: [ddpg, ppo, dqn, supervised]}", "critic.twin": True, "ddpg.policy_delay": 2},
}
TRIALS = {"grid": 4, "optuna+asha": 8, "pbt": 4, "algorithms": 4}
KILLS = ("in a checkpoint write", "in training", "in start-up")
MOMENTS = (*KILLS, "by Ctrl-C", "by a flaky store")
# Every process of the command imports this at its start.
FLAKY_STORE = """
import errno, os, random

def fsync(file, sound=os.fsync):
    if random.random() < 0.05:
        raise OSError(errno.EIO, "Input/output error")
    sound(file)

os.fsync = fsync
"""
HARMS = {
    "zeroed": lambda content, at: content[:at] + bytes(len(content[at : at + 4096])) + content[at + 4096 :],
    "cut short": lambda content, at: content[:at],
    "with a bit flipped": lambda content, at: content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :],
    "deleted": lambda content, at: None,
}


def marked_processes(mark):
    """Ray's workers overwrite their environment with a title, so they are also found by descent."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.environ().get("FAULT_MARK") == mark:
                found += [process, *process.children(recursive=True)]
    return found


def require_gone(processes, mark):
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        left = []
        for process in processes + marked_processes(mark):
            with contextlib.suppress(psutil.NoSuchProcess):
                left += [process] if process.is_running() and process.status() != psutil.STATUS_ZOMBIE else []
        if not left:
            return
        time.sleep(0.2)
    raise AssertionError(f"processes left behind: {left}")


def histories(out):
    return {trial.id: trial.history for trial in Run(out).trials()} if (out / "run.json").exists() else {}


def on_a_flaky_store(words):
    """One write in twenty fails. Returns False if none did."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sitecustomize.py").write_text(FLAKY_STORE)
        path = os.pathsep.join([folder, *filter(None, [os.environ.get("PYTHONPATH")])])
        ended = subprocess.run(words, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True)
    assert ended.returncode == 0 or (ended.returncode == 2 and "Input/output error" in ended.stderr), ended.stderr
    return ended.returncode == 2


def interrupt(words, out, moment, chance):
    """Start `words` and kill it at `moment`. Returns False if it finished first."""
    if moment == "by a flaky store":
        return on_a_flaky_store(words)
    mark, rows = uuid.uuid4().hex, sum(map(len, histories(out).values()))
    driver = subprocess.Popen(
        words, env=os.environ | {"FAULT_MARK": mark}, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )

    def until(condition, pause):
        while driver.poll() is None and not condition():
            time.sleep(pause)

    until((out / "run.json").exists, 0.005)
    if moment == "in start-up":
        time.sleep(chance.uniform(0, 7))
    else:
        goal = rows + chance.randint(1, 5)
        until(lambda: sum(map(len, histories(out).values())) >= goal, 0.02)
        time.sleep(chance.uniform(0, 0.15))
    family = marked_processes(mark)
    if moment == "in a checkpoint write":
        until(lambda: glob.glob(f"{out}/trials/*/checkpoint_*/.*.unfinished"), 0)  # noqa: PTH207 (it forgives folders that vanish)
    if driver.poll() is not None:
        assert driver.returncode == 0
        return False
    # The writer is a worker, so cutting a write short takes a blow to them all, as a power cut deals.
    for process in sorted(family, key=lambda process: -process.pid) if moment == "in a checkpoint write" else []:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    driver.send_signal(signal.SIGINT if moment == "by Ctrl-C" else signal.SIGKILL)
    driver.wait(60)
    require_gone(family, mark)
    return True


def check_finished(out, kind, seen):
    run = Run(out)
    trials = run.trials()
    assert [trial.id for trial in trials] == [f"t{number:04d}" for number in range(TRIALS[kind])]
    assert {path.name for path in out.iterdir()} == {"run.json", "log", "trials"}
    assert {path.name for path in (out / "trials").iterdir()} == {trial.id for trial in trials}
    assert not list(out.rglob("*.unfinished"))
    for trial in trials:
        assert run.status(trial) in ("finished", "stopped"), trial.outcome
        assert [row["iteration"] for row in trial.history] == list(range(1, len(trial.history) + 1))
        # Rows carry the time they were made, so one that was run again would differ.
        for earlier in (each.get(trial.id, []) for each in seen):
            assert trial.history[: len(earlier)] == earlier
        kept = {trial.checkpoint(row["iteration"]).path for row in (trial.best(OBJECTIVE), trial.history[-1])}
        assert {str(path) for path in Path(trial.folder.path).glob("checkpoint_*")} == kept


def check_damage(finished, chance):
    """Harm one file of the winner, in a copy of a finished run, and resume that for longer. Returns what was done."""
    out = Path(shutil.copytree(finished, f"{finished}-damaged"))
    run, before = Run(out), histories(out)
    victim = run.winner()
    best, latest = (victim.checkpoint(row["iteration"]) for row in (victim.best(OBJECTIVE), victim.history[-1]))
    places = [victim.folder / PLAN, victim.folder / PROGRESS, best / MODEL_FILE, latest / TRAINING_FILE]
    file, harm = Path(chance.choice(places).path), chance.choice(list(HARMS))
    whole = harmed = file.read_bytes()
    while harmed == whole:
        harmed = HARMS[harm](whole, chance.randrange(len(whole)))
    file.unlink() if harmed is None else file.write_bytes(harmed)
    models = {path: path.read_bytes() for path in Path(victim.folder.path).rglob(MODEL_FILE)}

    assert len(rllib_rec.load(out).recommend(1)) == 10
    assert file.name != MODEL_FILE or run.winner().id != victim.id
    longer = command("resume", out, "--iterations", SMALL["train.iterations"] + 1)
    said = subprocess.run(longer, capture_output=True, text=True).stderr
    # A trial that has ended early trains no further, so its training state is never read.
    assert str(file) in said or (file.name == TRAINING_FILE and Run(out).status(victim) != "interrupted"), said
    run = Run(out)
    for trial in run.trials():
        if trial.id == victim.id and trial.damage:
            assert {path: path.read_bytes() for path in models} == models
            continue
        assert run.status(trial) in ("finished", "stopped"), trial.outcome
        kept = victim.best(OBJECTIVE)["iteration"] if trial.id == victim.id else len(before[trial.id])
        assert trial.history[:kept] == before[trial.id][:kept]
    subprocess.run(command("resume", out, "--retry-failed"), check=True, capture_output=True)
    assert all(run.status(trial) in ("finished", "stopped") and trial.check_model(OBJECTIVE) for trial in run.trials())
    return f"{file.name} {harm}"


def survive(kind, moments, folder, chance, damage=False):
    """One sweep, killed at each of `moments` and then left to finish. Returns the faults that landed."""
    out = Path(tempfile.mkdtemp(dir=folder)).resolve()
    seen, landed = [], []

    def command_for():
        first = command("sweep", "quickstart", "--out", out, settings=SMALL | SWEEPS[kind])
        return command("resume", out) if (out / "run.json").exists() else first

    for moment in moments:
        if interrupt(command_for(), out, moment, chance):
            landed.append(moment)
        seen.append(histories(out))
    subprocess.run(command_for(), check=True, capture_output=True)
    check_finished(out, kind, seen)
    if kind in ("grid", "algorithms") and moments:
        unbroken = Path(folder) / f"unbroken-{kind}"
        if not unbroken.exists():
            words = command("sweep", "quickstart", "--out", unbroken, settings=SMALL | SWEEPS[kind])
            subprocess.run(words, check=True, capture_output=True)
        figures = [rllib_rec.history(run).drop(columns=["time", "seconds"]) for run in (out, unbroken)]
        pd.testing.assert_frame_equal(*figures, check_exact=True)
    return landed + ([check_damage(out, chance)] if damage else [])


def main():
    options = arguments(__doc__, kills=20, seed=0)
    chance, rows, kills = random.Random(options.seed), [], 0
    with tempfile.TemporaryDirectory() as folder:
        while kills < options.kills:
            kind = list(SWEEPS)[len(rows) % len(SWEEPS)]
            landed = survive(kind, chance.sample([*MOMENTS, *KILLS], 8), folder, chance, damage=True)
            print(kind, landed, file=sys.stderr)
            kills += len([moment for moment in landed if moment in KILLS])
            rows.append({"Sweep": kind, "Faults": ", ".join(landed), "Checks": "passed"})
    print_markdown(rows)


if __name__ == "__main__":
    main()
