"""The rules of the experiments folder: how launchers start, what they import, and its README."""

import ast
import re
import subprocess
import sys

import pytest

from tests.forking import ROOT
from tests.helpers import cpu_environment

FOLDER = ROOT / "experiments"


def launchers(folder):
    """Returns the files that run as scripts, by their paths within the folder."""
    paths = sorted(folder.rglob("*.py"))
    scripts = [path for path in paths if '__name__ == "__main__"' in path.read_text()]
    return [path.relative_to(folder) for path in scripts]


def imported_names(path):
    """Yields every dotted name that the file imports, including within its functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            yield from (prefix + alias.name for alias in node.names)


def imports_of_launchers(folder):
    """Returns a pair (file, launcher) for each launcher that a file of the folder imports."""
    scripts = launchers(folder)
    found = set()
    for path in folder.rglob("*.py"):
        for name in imported_names(path):
            parts = name.removeprefix("experiments.").split(".")
            for launcher in scripts:
                by_group = parts[:2] == [launcher.parent.name, launcher.stem]
                as_neighbour = parts[0] == launcher.stem and path.parent == folder / launcher.parent
                if by_group or as_neighbour:
                    found.add((path.name, launcher.name))
    return found


def test_nothing_in_the_folder_imports_a_launcher():
    assert launchers(FOLDER) and not imports_of_launchers(FOLDER)


@pytest.mark.parametrize(
    "statement",
    [
        "import first",
        "import group.first",
        "from first import run",
        "from group import first",
        "from group.first import run",
        "from . import first",
        "def run():\n    from experiments.group.first import run",
    ],
)
def test_each_way_of_importing_a_launcher_is_noticed(statement, tmp_path):
    (tmp_path / "group").mkdir()
    (tmp_path / "group/first.py").write_text('if __name__ == "__main__":\n    pass')
    (tmp_path / "group/second.py").write_text(statement)
    assert imports_of_launchers(tmp_path) == {("second.py", "first.py")}


def test_the_readme_has_a_row_for_every_launcher_and_no_other():
    rows = re.findall(r"^\| `([\w/]+\.py)` \|", (FOLDER / "README.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(path.as_posix() for path in launchers(FOLDER))


def test_every_launcher_finds_the_shared_code_before_it_imports_any():
    # The other tests run launchers with this folder on the path already, and would not notice.
    groups = "|".join(path.parent.name for path in FOLDER.glob("*/__init__.py"))
    for launcher in launchers(FOLDER):
        source = (FOLDER / launcher).read_text()
        before_import, _ = re.split(rf"from (?:{groups})\b", source, maxsplit=1)
        assert "sys.path.insert(0, str(Path(__file__).resolve().parents[1]))" in before_import


@pytest.mark.slow
@pytest.mark.parametrize("launcher", launchers(FOLDER), ids=str)
def test_a_launcher_starts_from_another_folder(launcher, tmp_path):
    command = [sys.executable, FOLDER / launcher, "--help"]
    done = subprocess.run(
        command, cwd=tmp_path, env=cpu_environment(), capture_output=True, text=True
    )
    assert "Try --helpfull" in done.stdout, done.stderr
