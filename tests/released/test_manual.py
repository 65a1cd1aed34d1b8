"""Programs that follow the manual of release 0.1.0 keep working.

manual/ holds the examples of each of its pages, which never change. Where today's page has the very
same examples, tests/test_docs.py runs them already.
"""

from pathlib import Path

import pytest

from tests.forking import ROOT
from tests.manual import check_flags, run_examples, run_examples_with_real_models, scripts

MANUAL = Path(__file__).parent / "manual"
PAGES = sorted(MANUAL.rglob("*.md"))
DELIBERATE_BREAKS = {"docs/results/portability.md"}  # each has its upgrade step in CHANGELOG.md
# That release had every launcher directly in experiments/. CHANGELOG.md gives their new folders.
MOVED = {
    f"experiments/{path.name}": path.relative_to(ROOT).as_posix()
    for path in ROOT.glob("experiments/*/*.py")
}


def changed_since(*kinds):
    """The pages whose examples of these kinds are no longer today's."""
    for page in PAGES:
        name = page.relative_to(MANUAL)
        then = [scripts(page, kind) for kind in kinds]
        now = [scripts(ROOT / name, kind) for kind in kinds] if (ROOT / name).exists() else None
        if any(then) and then != now and name.as_posix() not in DELIBERATE_BREAKS:
            is_quick = name == Path("README.md") or "python long" in kinds
            yield pytest.param(page, id=name.as_posix(), marks=[] if is_quick else pytest.mark.slow)


@pytest.mark.parametrize("page", [*changed_since("sh", "python")])
def test_a_pages_examples_run_in_order(page, tmp_path):
    run_examples(page, tmp_path, MOVED)


@pytest.mark.pretrained
@pytest.mark.parametrize("page", [*changed_since("python long")])
def test_a_pages_examples_with_real_models_run(page, tmp_path):
    run_examples_with_real_models(page, tmp_path)


@pytest.mark.parametrize("page", [*changed_since("sh", "sh long")])
def test_a_pages_commands_have_valid_flags(page, tmp_path):
    check_flags(page, tmp_path, MOVED)


def test_the_examples_are_all_there():
    assert len(PAGES) == 21 and all(
        scripts(MANUAL / "README.md", kind) for kind in ("sh", "python")
    )
