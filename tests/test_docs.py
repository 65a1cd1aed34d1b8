"""Every example in the manual runs, and what it names exists.

A block marked `sh long` needs public data, hours or a cluster, so only its flags are checked.
One marked `python long` downloads a model, and `make test-pretrained` runs it.
One marked `sh setup` installs something, as test_packaging.py does.
"""

import argparse
import pkgutil
import re

import pytest

import sentspace_jax as ss
from sentspace_jax import limits
from sentspace_jax.cli.main import build_parser
from tests.forking import ROOT
from tests.manual import blocks, check_flags, run_examples, run_examples_with_real_models, scripts

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
QUICK = {"README.md", "docs/guides/python.md", "docs/architecture.md"}


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def reference(topic):
    return (ROOT / "docs" / "reference" / f"{topic}.md").read_text()


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(
            page, id=name_of(page), marks=[] if name_of(page) in QUICK else pytest.mark.slow
        )
        for page in PAGES
        if scripts(page, "sh") or scripts(page, "python")
    ],
)
def test_a_pages_examples_run_in_order(page, tmp_path):
    run_examples(page, tmp_path)


@pytest.mark.pretrained
@pytest.mark.parametrize("page", [one for one in PAGES if scripts(one, "python long")], ids=name_of)
def test_a_pages_examples_with_real_models_run(page, tmp_path):
    run_examples_with_real_models(page, tmp_path)


def test_every_command_has_valid_flags(tmp_path):
    for page in PAGES:
        check_flags(page, tmp_path)


def test_no_block_escapes_these_tests():
    assert all((ROOT / name).exists() for name in QUICK)
    kinds = {kind for page in PAGES for kind, _ in blocks(page)}
    assert kinds == {"python", "python long", "sh", "sh long", "sh setup", "text"}


def links(page):
    """The path and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / (target or page.name)).resolve(), anchor) for target, anchor in found]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_links_lead_to_files_and_headings():
    for page in PAGES:
        for path, anchor in links(page):
            assert path.exists(), f"{name_of(page)} links to {path}"
            assert not anchor or anchor in anchors(path), f"{name_of(page)} links to #{anchor}"


def test_the_readme_leads_to_every_page():
    readme, *manual = PAGES
    assert not {page.resolve() for page in manual} - {path for path, _ in links(readme)}


def test_the_source_files_that_a_page_names_exist():
    for page in PAGES:
        for path in re.findall(r"`([\w/]+/\w+\.py)`", prose(page)):
            places = ROOT / path, ROOT / "sentspace_jax" / path
            assert any(place.exists() for place in places), f"{name_of(page)} names {path}"


def test_the_pages_that_the_code_names_exist():
    sources = [*ROOT.glob("sentspace_jax/**/*.py"), *ROOT.glob("experiments/*.py")]
    named = {page for path in sources for page in re.findall(r"docs/\S+\.md", path.read_text())}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


def test_the_python_names_that_a_page_gives_exist():
    for page in PAGES:
        for name in re.findall(r"`ss((?:\.\w+)+)", prose(page)):
            assert name.split(".")[1] in dir(ss), f"ss{name} fails after a fresh import"
            pkgutil.resolve_name(f"sentspace_jax{name}")


def test_the_reference_has_every_public_name():
    assert not set(ss.__all__) - set(re.findall(r"\bss\.(\w+)", reference("api")))


def flags_of(parser):
    """The long flags of a parser and of all its commands."""
    for action in parser._actions:
        yield from (flag for flag in action.option_strings if flag.startswith("--"))
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from flags_of(command)


def test_the_reference_has_every_flag():
    documented = re.findall(r"--[\w-]+", reference("commands"))
    assert not set(flags_of(build_parser())) - set(documented)


def test_the_reference_has_every_shared_limit():
    numbers = {f"{value:,}" for value in vars(limits).values() if isinstance(value, int)}
    assert not numbers - set(re.findall(r"\d+(?:,\d{3})*", reference("limits")))
