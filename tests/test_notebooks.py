from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = Path(__file__).parent.parent / "colab"


@pytest.mark.parametrize(
    ("name", "shown"),
    [("quick_start", "purple otters"), ("study", "image/png"), ("tour", "Two houses.")],
)
def test_a_notebook_is_stored_without_output_and_runs(tmp_path, name, shown):
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    nbclient.NotebookClient(notebook, timeout=600).execute(cwd=tmp_path)
    assert shown in str([cell.get("outputs") for cell in notebook.cells])
