"""The Makefile and its scripts, with stubs for Python, pip and uv that install nothing."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
# Like the real venv, it keeps an existing bin/python unless --clear is given.
PYTHON_STUB = """#!/bin/sh
[ "$1" = -c ] && echo {version} && exit
case "$*" in *--clear*) rm -rf .venv ;; esac
mkdir -p .venv/bin
[ -e .venv/bin/python ] || cp "$0" .venv/bin/python
printf '#!/bin/sh\\necho "$*" >> pip.log\\n' > .venv/bin/pip
chmod +x .venv/bin/pip
echo "$0" > .venv/pyvenv.cfg
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere the ordinary build has no CUDA.")
@pytest.mark.parametrize(
    ("kind", "succeeds_with", "asked"),
    [
        ("cpu", "*", ["torch==V+cpu"]),
        ("cpu", "*uv", ["torch==V+cpu", "uv", "--torch-backend cpu torch==V+cpu"]),
        ("cuda", "*", ["torch===V"]),
    ],
)
def test_cuda_comes_only_if_asked_and_the_configured_index_first(tmp_path, kind, succeeds_with, asked):
    pip = tmp_path / "pip"
    pip.write_text(f'#!/bin/sh\nshift 3; echo "$*"\ncase "$*" in {succeeds_with}) ;; *) exit 1 ;; esac\n')
    pip.chmod(0o755)
    (tmp_path / "constraints.txt").write_text("torch==V\n")
    (tmp_path / "uv").write_text('#!/bin/sh\nshift 6; echo "$*"\n')
    (tmp_path / "uv").chmod(0o755)
    said = subprocess.check_output([ROOT / "docker/install-torch", pip, kind], cwd=tmp_path, text=True)
    assert said.splitlines() == asked


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write_python(path, version=PYTHON_VERSION):
    return write_script(path, PYTHON_STUB.format(version=version))


@pytest.fixture
def checkout(tmp_path):
    """Its `bin` and `later` directories are the whole PATH. `python3` has the wrong version."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    for name in ("docker", "scripts"):
        shutil.copytree(ROOT / name, tmp_path / name)
    write_python(tmp_path / "bin/python3", "3.99")
    for program in ("make", "tr", "rm", "mkdir", "cp", "chmod", "touch", "sed", "dirname", "uname"):
        (tmp_path / "bin" / program).symlink_to(shutil.which(program))
    return tmp_path


def run_make(checkout, *arguments):
    environment = {"PATH": f"{checkout}/bin:{checkout}/later"}
    return subprocess.run(["make", *arguments], cwd=checkout, env=environment, capture_output=True, text=True)


def get_base_interpreter(checkout):
    return Path((checkout / ".venv/pyvenv.cfg").read_text().strip())


def count_installs(checkout):
    return (checkout / "pip.log").read_text().count("--editable")


@pytest.mark.parametrize("name", [f"python{PYTHON_VERSION}", "python3"])
def test_make_finds_python_behind_another_version_and_an_inactive_shim(checkout, name):
    write_script(checkout / f"bin/python{PYTHON_VERSION}", "#!/bin/sh\nexit 127\n")
    interpreter = write_python(checkout / "later" / name)
    assert (run_make(checkout).stderr, get_base_interpreter(checkout)) == ("", interpreter)


@pytest.mark.parametrize(("manager", "output"), [("pyenv", "managed"), ("uv", "managed/bin/python3")])
def test_make_asks_a_version_manager(checkout, manager, output):
    interpreter = write_python(checkout / "managed/bin/python3")
    write_script(checkout / "bin" / manager, f"#!/bin/sh\necho {checkout / output}\n")
    assert (run_make(checkout).stderr, get_base_interpreter(checkout)) == ("", interpreter)


def test_make_prefers_the_given_python_and_reports_one_of_the_wrong_version(checkout):
    on_path, given = write_python(checkout / "later/python3"), write_python(checkout / "given/python")
    assert f"is not Python {PYTHON_VERSION}" in run_make(checkout, "PYTHON=python3").stderr
    assert get_base_interpreter(checkout) == on_path
    shutil.rmtree(checkout / ".venv")
    assert (run_make(checkout, f"PYTHON={given}").stderr, get_base_interpreter(checkout)) == ("", given)


@pytest.mark.parametrize("defect", ["wrong version", "no pip"])
def test_make_recreates_a_broken_environment_and_leaves_a_working_one(checkout, defect):
    write_python(checkout / "later/python3")
    run_make(checkout)
    assert (run_make(checkout).returncode, count_installs(checkout)) == (0, 1)
    if defect == "no pip":
        (checkout / ".venv/bin/pip").unlink()
    else:
        write_python(checkout / ".venv/bin/python", "3.99")
    assert "recreated" in run_make(checkout).stderr
    assert (run_make(checkout).stderr, count_installs(checkout)) == ("", 2)


@pytest.mark.parametrize("target", ["demo", "test"])
def test_without_python_make_says_how_to_get_it_and_deletes_nothing(checkout, target):
    interpreter = write_python(checkout / ".venv/bin/python", "3.99")
    message, make_error = run_make(checkout, target).stderr.splitlines()
    assert f"uv python install {PYTHON_VERSION}" in message
    assert make_error.startswith("make: ***") and interpreter.exists()


def test_every_file_names_the_tested_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"].startswith(f">={PYTHON_VERSION},")
    assert (ROOT / "docker/Dockerfile").read_text().startswith(f"FROM python:{PYTHON_VERSION}-")
    constraints = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    pins = {canonicalize_name(name): version for name, version in constraints}
    for requirement in map(Requirement, project["dependencies"]):
        assert f">={pins[canonicalize_name(requirement.name)]}" in map(str, requirement.specifier), requirement
    ray_job = yaml.safe_load((ROOT / "docker/rayjob.yaml").read_text())
    assert ray_job["spec"]["rayClusterSpec"]["rayVersion"] == pins["ray"]
