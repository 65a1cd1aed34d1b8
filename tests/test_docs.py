"""Every example in the manual runs.

A block marked `sh long` needs public data, hours or a cluster, so only its flags are checked.
One marked `sh setup` installs something, as test_packaging.py does.
"""

import re
import shutil
import subprocess
import sys

import pytest

from sentspace_jax.cli.main import build_parser
from tests import forking
from tests.forking import ROOT
from tests.helpers import pretrained_folder

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK = {"README.md", "api.md", "architecture.md"}
# The shell expands loops and variables, and these functions print what it would have run.
ECHOING = """set -e
sentspace() { printf '%s\\0' sentspace "$@"; printf '\\1'; }
python() { printf '%s\\0' "$@"; printf '\\1'; }
benchmark() { python experiments/benchmark.py --files news.txt "$@"; }
"""


def blocks(page):
    return re.findall(r"^```([^\n]*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(script):
    printed = subprocess.check_output(["bash", "-c", ECHOING + script], text=True)
    return [command.split("\0")[:-1] for command in printed.split("\1")[:-1]]


def scripts(page, kind):
    return [script for found, script in blocks(page) if found == kind]


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=() if page.name in QUICK else pytest.mark.slow)
        for page in PAGES
        if scripts(page, "sh") or scripts(page, "python")
    ],
)
def test_a_pages_examples_run_in_order(page, tmp_path):
    for name in ("examples", "experiments", "docs"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "runs").mkdir()
    # A folder comes before a hub id of the same name.
    (tmp_path / "openai-community").mkdir()
    shutil.move(pretrained_folder("gpt2", tmp_path), tmp_path / "openai-community")
    for command in commands("\n".join(scripts(page, "sh"))):
        status = forking.finish(forking.start(command, cwd=tmp_path, log=tmp_path / "log"))
        assert status == 0, (command, (tmp_path / "log").read_text())
    cache = "import sentspace_jax; sentspace_jax.enable_compilation_cache()"
    if python := scripts(page, "python"):
        script = [sys.executable, "-c", "\n".join([cache, *python])]
        done = subprocess.run(script, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_every_command_has_valid_flags(tmp_path):
    found = [
        script for page in PAGES for kind in ("sh", "sh long") for script in scripts(page, kind)
    ]
    for command in commands("\n".join(found)):
        if command[0] == "sentspace":
            build_parser().parse_args(command[1:])
        else:
            checking = forking.start(
                [*command, "--only_check_args"], cwd=ROOT, log=tmp_path / "log"
            )
            assert forking.finish(checking) == 0, (command, (tmp_path / "log").read_text())


def test_no_block_escapes_these_tests():
    kinds = {kind for page in PAGES for kind, _ in blocks(page)}
    assert kinds == {"python", "sh", "sh long", "sh setup", "text"}


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), f"{page.name} links to {target}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
                ]
                assert anchor in anchors, f"{page.name} links to {target}#{anchor}"
