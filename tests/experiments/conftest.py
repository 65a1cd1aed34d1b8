import pytest

from tests import forking


@pytest.fixture
def launch(tmp_path):
    """Runs a launcher in `tmp_path`, and returns what it printed."""

    def run(name, *flags):
        [path] = forking.ROOT.glob(f"experiments/*/{name}.py")
        log = tmp_path / "log"
        process = forking.start([path, *flags], cwd=tmp_path, log=log)
        assert forking.finish(process) == 0, log.read_text()
        return log.read_text()

    return run
