import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_wheel_holds_the_model_the_command_and_the_licence(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "sentspace_jax", source / "sentspace_jax")
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source]
    done = subprocess.run(build, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert "sentspace =" in next(tmp_path.glob("site/*/entry_points.txt")).read_text()
    assert list(tmp_path.glob("site/*/licenses/LICENSE"))
    assert (tmp_path / "site/sentspace_jax/assets/wiki-small/README.md").is_file()
    script = "import sentspace_jax as ss; print(ss.__file__, ss.load().dim)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path / "site", text=True
    )
    assert loaded.strip() == f"{tmp_path}/site/sentspace_jax/__init__.py 1024"
