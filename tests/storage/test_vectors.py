import dataclasses
import io
import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

import sentspace_jax as ss
from sentspace_jax.storage.files import atomic_write
from tests.helpers import digit_model


@pytest.fixture(scope="module")
def vectors():
    return ss.load(digit_model(), dim=50).encode(["0123210", "3", "0" * 20], max_tokens=11, beam=2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, vectors):
    folder = tmp_path_factory.mktemp("vectors")
    vectors.save(folder / "whole")
    return folder


def assert_same(found, expected):
    np.testing.assert_equal(vars(found) | {"sources": ()}, vars(expected))


def test_a_round_trip_keeps_everything(folder, vectors):
    assert_same(ss.Vectors.load(folder / "whole"), vectors)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_any_floats_are_saved_as_float32(folder, vectors, dtype):
    floats = {name: getattr(vectors, name).astype(dtype) for name in ("z", "margin", "loss")}
    dataclasses.replace(vectors, **floats).save(folder / "floats")
    with np.load(folder / "floats") as saved:
        for name, array in floats.items():
            np.testing.assert_array_equal(saved[name], array.astype(np.float32), strict=True)


def test_plain_numpy_reads_it_and_finds_no_text(folder):
    with np.load(folder / "whole") as saved:
        assert (saved["z"].dtype, saved["z"].shape) == (np.float32, (3, 50))
        assert saved["recovered"].dtype == bool
        assert saved["text_index"].tolist() == [0, 1, 2]
        metadata = json.loads(saved["metadata"].item())
        assert not any("0123210" in str(saved[name].tolist()) for name in ("metadata", "status"))
    assert (metadata["beam"], metadata["max_tokens"]) == (2, 11)
    assert len(metadata["injection"]["checksum"]) == 64


@given(st.data())
def test_a_cut_file_is_refused(folder, data):
    content = (folder / "whole").read_bytes()
    (folder / "cut").write_bytes(content[: data.draw(st.integers(0, len(content) - 1))])
    with pytest.raises(ss.InputError):
        ss.Vectors.load(folder / "cut")


@given(st.data())
def test_an_altered_file_is_refused_or_unharmed(folder, vectors, data):
    content = bytearray((folder / "whole").read_bytes())
    content[data.draw(st.integers(0, len(content) - 1))] ^= data.draw(st.integers(1, 255))
    (folder / "altered").write_bytes(content)
    try:
        found = ss.Vectors.load(folder / "altered")
    except ss.InputError:
        return
    assert_same(found, vectors)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 4}, "format version 4, and this release reads up to 3"),
        ({"framing": "{}"}, "framing is not valid"),
        ({"z": np.zeros((3, 7))}, "says dim 50"),
        ({"z": np.full((3, 50), np.nan)}, "NaN"),
        ({"z": np.full((3, 50), 1e300)}, "NaN or infinity"),
        ({"recovered": np.ones(3, bool)}, "recovered and status disagree"),
        ({"recovered": np.ones(2, bool)}, "does not suit 3 vectors"),
        ({"status": np.array(["?"] * 3)}, "unknown status"),
        ({"metadata": "[]"}, "must hold a JSON object"),
        ({"margin": np.array([{}] * 3)}, "allow_pickle=False"),
    ],
)
def test_wrong_content_is_named(folder, change, message):
    with np.load(folder / "whole") as saved:
        np.savez(folder / "changed.npz", **dict(saved) | change)
    with pytest.raises(ss.InputError, match=message):
        ss.Vectors.load(folder / "changed.npz")


@pytest.mark.parametrize(
    ("shape", "zeros", "message"),
    [((1 << 40, 50), 600, "claims the shape"), ((1 << 19, 50), 200 << 19, "it claims 104,")],
)
def test_a_huge_size_is_not_believed(folder, shape, zeros, message):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    with zipfile.ZipFile(folder / "huge", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("z.npy", header.getvalue() + bytes(zeros))
    with pytest.raises(ss.InputError, match=message):
        ss.Vectors.load(folder / "huge")


@given(
    arrays(
        np.float32, (3, 50), elements=st.floats(width=32, allow_nan=False, allow_infinity=False)
    ),
    arrays(np.float32, 3),
    st.lists(st.integers(0, 2)),
    st.text().filter(lambda name: name[:1] not in "./"),  # which would name a folder
)
def test_any_rows_survive_a_round_trip(folder, vectors, z, margin, rows, model):
    changed = dataclasses.replace(vectors, z=z, margin=margin, model=model)[rows]
    changed.save(folder / "any")
    assert_same(ss.Vectors.load(folder / "any"), changed)


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, vectors):
    path = tmp_path / "old.npz"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match=r"No space left: .*old\.npz"), atomic_write(path) as file:
        file.write(b"half")
        raise OSError(28, "No space left")
    with pytest.raises(ss.InputError, match="says dim 50"):
        dataclasses.replace(vectors, z=vectors.z[:, :9]).write(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


def test_a_fault_names_its_own_file_among_several_being_written(tmp_path):
    with (
        pytest.raises(OSError, match=r"No space left: .*inner"),
        atomic_write(tmp_path / "outer"),
        atomic_write(tmp_path / "inner"),
    ):
        raise OSError(28, "No space left")
    assert not list(tmp_path.iterdir())
