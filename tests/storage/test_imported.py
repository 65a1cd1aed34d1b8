"""Reading control vectors, exports and arrays, which needs no model."""

import pickle
import sys
import types
import zipfile

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from safetensors.numpy import save_file

import sentspace_jax as ss
from sentspace_jax.storage.arrays import as_floats
from sentspace_jax.storage.vector_formats import format_of
from tests.helpers import PRETRAINED
from tests.other_vectors import control_vector, normal

MARK = {"exported_by": "sentspace"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("imported")


def refusal(path):
    with pytest.raises(ss.InputError) as caught:
        ss.Vectors.load(path)
    assert "\n" not in str(caught.value) and path.name in str(caught.value)
    return str(caught.value)


@given(
    st.lists(st.integers(0, 120), min_size=1, max_size=12, unique=True),
    st.sampled_from(["float16", "float32", "float64"]),
)
def test_directions_in_any_order_act_before_the_next_blocks(folder, layers, dtype):
    directions = {layer: normal(8, seed=layer).astype(dtype) for layer in layers}
    vectors = ss.Vectors.load(control_vector(folder / "any name", directions))
    ascending = sorted(layers)
    assert vectors.injection["site"] == "block:" + "+".join(str(layer + 1) for layer in ascending)
    assert vectors.z.dtype == np.float32
    assert np.array_equal(vectors.z, [np.concatenate([directions[one] for one in ascending])])
    assert not (vectors.has_texts or vectors.recovered.any() or vectors.provenance.names_model)


def test_directions_with_one_number_are_added_as_in_llama_cpp(tmp_path):
    directions = {"direction.2": normal(8), "direction.2.extra": normal(1, 8, seed=1)}
    vectors = ss.Vectors.load(control_vector(tmp_path / "v.gguf", directions, hint=None))
    assert np.array_equal(vectors.z, normal(8) + normal(1, 8, seed=1))


@pytest.mark.parametrize(
    ("directions", "cause"),
    [
        ({}, "without any direction"),
        ({1: normal(8), 2: normal(9)}, "same width"),
        ({1: normal(2, 8)}, "one vector"),
        ({-1: normal(8)}, "named direction.N"),
        ({1: normal(8), "bias": normal(8)}, "'bias'"),
        ({1: np.arange(8, dtype=np.int32)}, "is I32"),
        ({1: np.full(8, np.nan, np.float32)}, "NaN"),
        ({1: np.full(8, 1e300)}, "too large"),
    ],
)
def test_a_faulty_control_vector_is_refused(tmp_path, directions, cause):
    assert cause in refusal(control_vector(tmp_path / "v.gguf", directions))


def test_weights_are_not_taken_for_vectors(tmp_path):
    model = control_vector(tmp_path / "m.gguf", {"token_embd.weight": normal(4, 8)}, None, "llama")
    assert "weights of a model" in refusal(model)
    assert "a model's weights with --model" in refusal(PRETRAINED / "gpt2/model.safetensors")
    save_file({"prompt_embeddings": normal(2, 8)}, tmp_path / "a.safetensors", MARK)
    assert "PEFT adapter" in refusal(tmp_path / "a.safetensors")


@given(
    arrays(
        st.sampled_from(["<f2", "<f4", ">f4", "<f8"]),
        array_shapes(min_dims=1, max_dims=3),
        elements=st.integers(-99, 99),
    ),
    st.sampled_from("CF"),
)
def test_an_array_gives_a_row_for_each_entry_of_its_first_axis(folder, array, order):
    np.save(folder / "v.npy", np.asarray(array, order=order))
    vectors = ss.Vectors.load(folder / "v.npy")
    rows = [row.ravel().tolist() for row in np.atleast_2d(array)]
    assert vectors.z.tolist() == rows and vectors.z.dtype == np.float32
    assert not vectors.blank.any()  # A row of zeros is what the user saved, and no missing fit.


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array({"layer": 1}), "pickled Python objects"),
        (np.array([normal(2), normal(3)], object), "pickled Python objects"),
        (np.array(["a"]), "not real numbers"),
        (np.ones(4, complex), "not real numbers"),
        (np.ones(4, ml_dtypes.bfloat16), "save it as float32"),
        (np.float32(1), "has shape []"),
        (np.zeros((0, 4)), "has shape [0, 4]"),
        (np.zeros((1, 1, 1, 4)), "has shape [1, 1, 1, 4]"),
        (np.array([1, np.inf]), "infinity"),
    ],
)
def test_a_faulty_array_is_refused(tmp_path, array, cause):
    np.save(tmp_path / "v.npy", array)
    assert cause in refusal(tmp_path / "v.npy")


@pytest.mark.parametrize("name", ["v.gguf", "v.npy", "v.safetensors"])
def test_a_file_that_is_cut_short_anywhere_is_refused(tmp_path, name):
    control_vector(tmp_path / "v.gguf", {1: normal(8), 2: normal(8)})
    np.save(tmp_path / "v.npy", normal(8))
    save_file({"offsets": normal(2, 8)}, tmp_path / "v.safetensors", MARK)
    whole = (tmp_path / name).read_bytes()
    for length in range(len(whole)):
        (tmp_path / name).write_bytes(whole[:length])
        refusal(tmp_path / name)


class Trap:
    """Creates a file if it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@pytest.mark.parametrize(
    ("name", "protocol"), [("v.pkl", 0), ("v.pkl", 5), ("v.bin", 2), ("v.npy", 4), ("v.pt", None)]
)
def test_a_pickle_is_never_loaded(tmp_path, name, protocol):
    content = pickle.dumps(Trap(tmp_path / "sprung"), protocol)
    if protocol is None:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:  # as `torch.save` writes it
            archive.writestr("v/data.pkl", content)
    else:
        (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name)
    assert "is a pickle" in message and "numpy.save(" in message
    assert not (tmp_path / "sprung").exists()


def test_texts_and_workbooks_are_not_taken_for_vectors(tmp_path):
    (tmp_path / "train.pt").write_text("A maré está baixa.\n")
    (tmp_path / "notes.txt").write_text("GGUF is a format.\n")
    with zipfile.ZipFile(tmp_path / "book.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    assert [format_of(path) for path in tmp_path.iterdir()] == [None] * 3


def test_an_export_keeps_its_pieces_and_its_end_of_turn(tmp_path):
    metadata = MARK | {"text_index": "[0, 0, 1]", "end_of_turn_id": "7", "not_recovered": "[2]"}
    save_file({"offsets": normal(3, 8)}, tmp_path / "v.safetensors", metadata)
    vectors = ss.Vectors.load(tmp_path / "v.safetensors")
    assert vectors.spans() == [slice(0, 2), slice(2, 3)] and vectors.framing.end_of_turn == 7
    assert "without texts" in repr(vectors)


@pytest.mark.parametrize(
    "change", [{"text_index": "[0]"}, {"text_index": "[0,"}, {"end_of_turn_id": "-1"}]
)
def test_damaged_metadata_is_refused(tmp_path, change):
    save_file({"offsets": normal(3, 8)}, tmp_path / "v.safetensors", MARK | change)
    assert next(iter(change)) in refusal(tmp_path / "v.safetensors")


def test_vectors_without_a_model_are_neither_saved_nor_joined(tmp_path):
    np.save(tmp_path / "v.npy", normal(8))
    vectors = ss.Vectors.load(tmp_path / "v.npy")
    with pytest.raises(ss.InputError, match=r"\.wrap\(vectors\)"):
        vectors.save(tmp_path / "v.npz")
    with pytest.raises(ss.InputError, match=r"\.wrap\(vectors\)"):
        ss.Vectors.concatenate([vectors, vectors])


class Tensor:
    """Refuses NumPy's conversion, as a PyTorch tensor does if it is bfloat16 or needs gradients."""

    def __init__(self, values):
        self.values = values

    def __array__(self, *args, **options):
        raise TypeError("Got unsupported ScalarType BFloat16")

    def is_complex(self):
        return False

    def float(self):
        return Tensor(self.values.astype(np.float32))

    def numpy(self, force=False):
        assert force and self.values.dtype == np.float32
        return self.values


def test_tensors_are_converted_alone_and_in_lists(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(Tensor=Tensor))
    rows = normal(2, 8).astype(ml_dtypes.bfloat16)
    for values in Tensor(rows), [Tensor(row) for row in rows]:
        assert np.array_equal(as_floats(values), rows.astype(np.float32))
