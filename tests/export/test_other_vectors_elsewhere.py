"""Other tools' vectors, judged by PyTorch. `make test-export` runs these."""

import contextlib

import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis import editing
from sentspace_jax.torch import steered
from tests.helpers import pretrained_folder
from tests.other_vectors import control_vector, normal

pytestmark = pytest.mark.portability

IDS = [256, 40, 41, 42, 43]  # the start token and a text


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def load(folder):
    models = pytest.importorskip("transformers").AutoModelForCausalLM
    return models.from_pretrained(folder, dtype="float32")


def log_prob(torch, model):
    with torch.no_grad():
        logits = model(torch.tensor([IDS])).logits[0]
    return logits.log_softmax(-1)[range(len(IDS) - 1), IDS[1:]].sum().item()


@contextlib.contextmanager
def added_to_outputs(torch, model, directions):
    """Adds each direction to its block's output, as repeng and llama.cpp do."""
    [blocks] = [one for one in model.base_model.children() if isinstance(one, torch.nn.ModuleList)]
    with contextlib.ExitStack() as stack:
        for layer, direction in directions.items():
            shift = torch.tensor(direction)
            hook = blocks[layer].register_forward_hook(lambda _, __, out, shift=shift: out + shift)
            stack.enter_context(hook)
        yield


@pytest.mark.parametrize("family", ["llama-tied", "gpt2"])
@pytest.mark.parametrize("layers", [[1], [2], [0, 2]])
def test_a_direction_is_added_to_the_output_of_its_block(torch, tmp_path, family, layers):
    folder = pretrained_folder(family, tmp_path)
    model = load(folder)
    directions = {layer: normal(model.config.hidden_size, seed=layer) for layer in layers}
    with added_to_outputs(torch, model, directions):
        wanted = pytest.approx(log_prob(torch, model), abs=1e-3)
    assert log_prob(torch, model) != wanted

    path = control_vector(tmp_path / "v.gguf", directions, model.config.model_type)
    vectors = ss.Vectors.load(path)
    assert ss.load_for(vectors, folder).score([IDS[1:]], vectors, end=False).log_prob[0] == wanted
    with steered(model, vectors):
        assert log_prob(torch, model) == wanted


def test_steered_takes_arrays_and_exports_and_refuses_misfits(torch, tmp_path, tiny_llama):
    model = load(tiny_llama)
    slices = normal(2, 32)
    with added_to_outputs(torch, model, dict(enumerate(slices))):
        wanted = pytest.approx(log_prob(torch, model), abs=1e-3)
    np.save(tmp_path / "v.npy", slices)
    array = ss.Vectors.load(tmp_path / "v.npy")
    wrapped = ss.load(tiny_llama, site="block:1-2").wrap(slices)
    ss.export_vectors(wrapped, tmp_path / "v.safetensors", format="safetensors")
    (tmp_path / tiny_llama.name).symlink_to(tiny_llama)
    export = ss.Vectors.load(tmp_path / "v.safetensors")
    for vectors, site in (array, "block:1-2"), (export, None):
        with steered(model, vectors, site=site):
            assert log_prob(torch, model) == wanted

    qwen = ss.Vectors.load(control_vector(tmp_path / "v.gguf", {1: slices[0]}, "qwen2"))
    for vectors, site, cause in [
        (array, None, "does not say where"),
        (array, "block:1", "takes one vector, not 2"),
        (array, "block:0-2", "3 slices of width 32"),
        (export, "block:1", "acts at block:1"),
        (wrapped, "block", "acts at block:1"),
        (qwen, None, "made for a qwen2 model"),
    ]:
        with pytest.raises(ss.InputError, match=cause), steered(model, vectors, site=site):
            pass
    with torch.no_grad():
        model.model.norm.weight += 1
    with pytest.raises(ss.InputError, match="other weights"), steered(model, export):
        pass


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64", "float8_e4m3fn"])
def test_tensors_of_any_float_type_are_taken_as_arrays(torch, tiny, dtype):
    tensor = torch.tensor(normal(3, tiny.dim), requires_grad=True).to(getattr(torch, dtype))
    z = tensor.detach().float().numpy()
    assert tiny.decode(tensor, max_tokens=4) == tiny.decode(z, max_tokens=4)
    assert np.array_equal(tiny.wrap(list(tensor)).z, z)
    assert np.array_equal(tiny.rows_for(tensor[0], 2), [z[0], z[0]])
    assert np.array_equal(editing.direction(tiny, tensor[:1], tensor[1:2]), z[1] - z[0])
    assert editing.nearest_neighbours(tensor, tensor, top=1).rows.tolist() == [[0], [1], [2]]


def test_a_refusals_own_program_converts_the_pickle(torch, tmp_path):
    torch.save(torch.tensor(normal(8), requires_grad=True).bfloat16(), tmp_path / "v.pt")
    with pytest.raises(ss.InputError, match="is a pickle") as refusal:
        ss.Vectors.load(tmp_path / "v.pt")
    program = str(refusal.value).partition(" in Python with ")[2].rpartition(", and give")[0]
    exec(program, {"numpy": np, "torch": torch})
    np.testing.assert_allclose(ss.Vectors.load(tmp_path / "v.npy").z, [normal(8)], rtol=0.01)
