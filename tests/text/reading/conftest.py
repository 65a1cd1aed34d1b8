import pytest

from sentspace_jax import TextFile


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")

    def save(content, name="input", **options):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return TextFile(folder / name, **options)

    return save
