"""Finding and running the examples on a page of a manual."""

import re
import shutil
import subprocess
import sys

from sentspace_jax.cli.main import build_parser
from tests import forking
from tests.forking import ROOT
from tests.helpers import pretrained_folder

# The shell expands loops and variables, and these functions print what it would have run.
ECHOING = """set -e
sentspace() { printf '%s\\0' sentspace "$@"; printf '\\1'; }
python() { printf '%s\\0' "$@"; printf '\\1'; }
make() { command make --dry-run "$@" > /dev/null; }
benchmark() { python experiments/speed/benchmark.py --files news.txt "$@"; }
"""


def blocks(page):
    return re.findall(r"^```([^\n]*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(script, moved=None):
    """Returns the words of each command. `moved` maps a launcher's old path to its present one."""
    printed = subprocess.check_output(["bash", "-c", ECHOING + script], text=True)
    found = [command.split("\0")[:-1] for command in printed.split("\1")[:-1]]
    return [[(moved or {}).get(program, program), *arguments] for program, *arguments in found]


def scripts(page, kind):
    return [script for found, script in blocks(page) if found == kind]


def run_examples(page, tmp_path, moved=None):
    """Runs its `sh` blocks and then its `python` blocks, with a tiny stand-in for GPT-2."""
    for name in ("examples", "experiments", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "runs").mkdir()
    # A folder comes before a hub id of the same name.
    (tmp_path / "openai-community").mkdir()
    shutil.move(pretrained_folder("gpt2", tmp_path), tmp_path / "openai-community")
    for command in commands("\n".join(scripts(page, "sh")), moved):
        status = forking.finish(forking.start(command, cwd=tmp_path, log=tmp_path / "log"))
        assert status == 0, (command, (tmp_path / "log").read_text())
    cache = "import sentspace_jax; sentspace_jax.enable_compilation_cache()"
    if python := scripts(page, "python"):
        script = [sys.executable, "-c", "\n".join([cache, *python])]
        done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def run_examples_with_real_models(page, tmp_path):
    """Runs its `python long` blocks."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    script = [sys.executable, "-c", "\n".join(scripts(page, "python long"))]
    done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def check_flags(page, tmp_path, moved=None):
    """Parses the commands of its `sh` and `sh long` blocks."""
    found = [*scripts(page, "sh"), *scripts(page, "sh long")]
    for command in commands("\n".join(found), moved):
        if command[0] == "sentspace":
            build_parser().parse_args(command[1:])
        else:
            checking = forking.start(
                [*command, "--only_check_args"], cwd=ROOT, log=tmp_path / "log"
            )
            assert forking.finish(checking) == 0, (command, (tmp_path / "log").read_text())
