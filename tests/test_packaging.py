import os
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import nbformat
import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
COLAB = ROOT / "tests/colab-constraints.txt"
# Python runs this in every process of the environment that holds it.
NO_NETWORK = """import sys
def refuse(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise SystemExit("reached for the network")
sys.addaudithook(refuse)
"""


def run(*arguments, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    source = tmp_path / "source"
    ignore = shutil.ignore_patterns("__pycache__")
    for name in ("sentspace_jax", "examples"):
        shutil.copytree(ROOT / name, source / name, ignore=ignore)
    for name in ("setup.py", "pyproject.toml", "Makefile", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    return source


def build_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", source.parent, source)
    return next(source.parent.glob("*.whl"))


def git_url(source):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        run(*git, *step, cwd=source)
    return f"git+{source.as_uri()}"


def colab_versions():
    lines = COLAB.read_text().splitlines()
    return dict(line.split("==") for line in lines if not line.startswith("#"))


def new_environment(python, folder):
    if not shutil.which(python) or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"needs {python}")
    run(python, "-m", "venv", folder)
    return folder


def project():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def requirements_of(extra):
    """Returns what an extra installs, with the other extras that it names expanded."""
    found = set()
    for requirement in map(Requirement, project()["optional-dependencies"][extra]):
        if requirement.name == "sentspace-jax":
            found.update(*map(requirements_of, requirement.extras))
        else:
            found.add(requirement)
    return found


def test_the_extra_all_installs_every_extra_that_needs_no_pytorch():
    expected = set()
    for extra in project()["optional-dependencies"].keys() - {"all", "dev"}:
        requirements = requirements_of(extra)
        if not any(requirement.name == "torch" for requirement in requirements):
            expected |= requirements
    assert requirements_of("all") == expected
    assert requirements_of("dev") > expected


def test_every_dependency_has_a_lower_bound_that_admits_colabs_version():
    needed = [*map(Requirement, project()["dependencies"]), *requirements_of("all")]
    colab = colab_versions()
    assert {requirement.name for requirement in needed} - colab.keys() == {
        "chardet",
        "gguf",
        "jaxopt",
        "msgspec",
        "protobuf",
        "sacrebleu",
        "sacremoses",
        "xopen",
    }
    for requirement in needed:
        assert {bound.operator for bound in requirement.specifier} & {">=", "=="}, requirement
        if requirement.name in colab:
            assert colab[requirement.name] in requirement.specifier, requirement


def test_the_wheel_holds_the_model_the_command_and_the_licence(tmp_path, source):
    with zipfile.ZipFile(build_wheel(source)) as wheel:
        wheel.extractall(tmp_path / "site")
    assert "sentspace =" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()
    assert list(tmp_path.glob("site/*/licenses/LICENSE"))
    assert (tmp_path / "site/sentspace_jax/assets/wiki-small/README.md").is_file()
    script = "import sentspace_jax as ss; print(ss.__file__, ss.load().dim)"
    loaded = run(sys.executable, "-c", script, cwd=tmp_path / "site")
    assert loaded.strip() == f"{tmp_path}/site/sentspace_jax/__init__.py 1024"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "python"), [(build_wheel, "python3.11"), (git_url, "python3.12")]
)
def test_a_clean_installation_does_the_main_job_offline(tmp_path, source, package, python):
    environment, home = new_environment(python, tmp_path / "environment"), tmp_path / "home"
    run(environment / "bin/pip", "install", "--no-compile", package(source))
    shutil.rmtree(source)
    site = next(environment.glob("lib/*/site-packages"))
    (site / "no_network.py").write_text(NO_NETWORK)
    (site / "no_network.pth").write_text("import no_network\n")
    home.mkdir()
    options = {"cwd": home, "env": {"HOME": str(home), "PATH": os.defpath}}
    command, text = environment / "bin/sentspace", "Seven otters, and a 猫.\n"
    run(command, "encode", "-", "--output", "v.npz", input=text, **options)
    assert run(command, "decode", "v.npz", **options) == text
    hub = subprocess.run([command, "recover", "--model", "a/b"], capture_output=True, **options)
    assert hub.returncode == 2 and b"pip install 'sentspace-jax[transformers]'" in hub.stderr


@pytest.mark.slow
def test_a_notebook_installs_beside_colabs_versions_and_replaces_none(tmp_path, source):
    python = new_environment("python3.13", tmp_path / "environment") / "bin/python"
    run(python, "-m", "pip", "install", "--no-compile", "-r", COLAB)
    before = set(run(python, "-m", "pip", "freeze").splitlines())
    cells = nbformat.read(ROOT / "colab/quick_start.ipynb", as_version=4).cells
    code = [cell.source for cell in cells if cell.cell_type == "code"]
    # Colab's kernel has imported NumPy before the first cell.
    printed = run(python, "-I", "-c", "\n".join(["import numpy", *code]), cwd=tmp_path)
    assert f"Installing {source}" in printed
    assert f"JAX {colab_versions()['jax']} sees" in printed
    run(python, "-m", "pip", "install", f"{source}[all]")
    assert before < set(run(python, "-m", "pip", "freeze").splitlines())


@pytest.mark.slow
def test_a_notebook_can_run_an_encoder_on_the_newer_colab_image(tmp_path, source):
    python = new_environment("python3.13", tmp_path / "environment") / "bin/python"
    versions = colab_versions() | {"jax": "0.11.1", "jaxlib": "0.11.1"}
    run(python, "-m", "pip", "install", "--no-compile", *map("==".join, versions.items()))
    install = nbformat.read(ROOT / "colab/tour.ipynb", as_version=4).cells[0].source
    # With the image's own flax, a layer cannot even be initialised.
    use = "import sentspace_jax.seq2seq, flax.linen as nn\n"
    use += "nn.Dense(2).init(jax.random.key(0), numpy.ones(2))"
    printed = run(python, "-I", "-c", f"import numpy\n{install}\n{use}", cwd=tmp_path)
    assert "JAX 0.11.1 sees" in printed


@pytest.mark.slow
def test_make_demo_works_in_a_fresh_clone(source):
    printed = run("make", "demo", f"PYTHON={sys.executable}", cwd=source)
    assert (ROOT / "examples/sentences.txt").read_text() in printed
