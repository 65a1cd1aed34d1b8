"""Control vectors, exports and arrays, wherever a command or a function takes vectors."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import sentspace_jax as ss
from sentspace_jax.base import untouched
from sentspace_jax.models.transformer.checkpoint import Checkpoint
from sentspace_jax.storage.gguf_file import GgufTensor
from tests.gguf_models import tiny_gguf
from tests.helpers import chat_folder, pretrained_folder, read_rows
from tests.other_vectors import control_vector, normal

TEXT = "The tide."
SLICES = normal(2, 32)  # for blocks 1 and 2 of a model with 3 blocks of width 32
Z = SLICES.reshape(1, 64)


@pytest.fixture(scope="module")
def space(tiny_llama):
    return ss.load(tiny_llama, site="block:1-2")


@pytest.fixture(scope="module")
def expected(space):
    """The text's log-probability under `Z`."""
    [steered] = space.score(TEXT, Z).log_prob
    [plain] = space.score(TEXT).log_prob
    assert abs(steered - plain) > 0.1
    return pytest.approx(steered, abs=1e-4)


@pytest.fixture
def files(run, tmp_path, tiny_llama, space):
    """Saves `Z` in each format, beside a link `m` to its model."""
    (tmp_path / "m").symlink_to(tiny_llama)
    control_vector(tmp_path / "v.gguf", {1: SLICES[1], 0: SLICES[0]})
    for name, array in {"flat": Z[0], "row": Z, "blocks": SLICES, "cube": SLICES[None]}.items():
        np.save(f"{name}.npy", array)
    space.wrap(Z).save("v.npz")
    ss.export_vectors(space.wrap(Z), "v.safetensors", format="safetensors")
    (tmp_path / "s.txt").write_text(f"{TEXT}\nAn owl.\n")


@pytest.fixture
def score(run, tmp_path):
    def score(flags):
        output = "--output", "score.jsonl", "--overwrite"
        status, _, said = run("score", "--text", TEXT, *flags.split(), *output)
        assert status == 0, said
        return read_rows(tmp_path / "score.jsonl")[0]["log_prob"]

    return score


@pytest.mark.parametrize(
    "flags",
    [
        "v.gguf --model m",
        "v.gguf --model m --site 2,1",
        "v.safetensors",
        "v.npz --site block:1-2",
        *(f"{name}.npy --model m --site block:1-2" for name in ("flat", "row", "blocks", "cube")),
    ],
)
def test_each_format_gives_the_same_score(files, score, expected, flags):
    assert score(f"--vectors {flags}") == expected


@pytest.mark.parametrize("name", ["v.gguf --model m", "blocks.npy --model m --site block:1-2"])
def test_decode_and_generate_say_what_the_array_says(files, run, tmp_path, space, name):
    [text] = space.decode(Z, max_tokens=6)
    status, _, said = run("decode", *name.split(), "--max-tokens", 6, "--output", "d.jsonl")
    assert status == 0 and "recovered" not in said + (tmp_path / "d.jsonl").read_text()
    flags = "--temperature", 0, "--max-tokens", 6, "--output", "g.jsonl"
    assert run("generate", "--vectors", *name.split(), *flags)[0] == 0
    assert [row["decoded"] for row in read_rows(tmp_path / "d.jsonl")] == [text]
    assert [row["text"] for row in read_rows(tmp_path / "g.jsonl")] == [text]


@pytest.mark.parametrize("layers", [[2], [1, 2]])
def test_a_direction_after_the_last_block_reaches_the_final_norm(run, score, tiny_llama, layers):
    path = control_vector("v.gguf", {layer: SLICES[layer - 1] for layer in layers})
    vectors = ss.Vectors.load(path)
    space = ss.load_for(vectors, tiny_llama)
    network = space.model.network
    ids = np.array([256, 40, 41])
    offset = space.injection(vectors.z[0])

    # Undoing the final norm's scale leaves the direction of the stream that entered it.
    def direction(features):
        stream = features / network.final_norm.scale
        return stream / np.linalg.norm(stream, axis=-1, keepdims=True)

    earlier = SLICES[0] if 1 in layers else 0
    stream = network.at_site(2).precompute(ids) + earlier
    stream, _ = network.blocks.run(network.architecture, 2, np.arange(3), (stream, None), untouched)
    stream = stream + SLICES[1]
    wanted = stream / np.linalg.norm(stream, axis=-1, keepdims=True)
    features = network.features(network.precompute(ids), offset)
    np.testing.assert_allclose(direction(features), wanted, atol=1e-5)
    _, first = network.step(network.initial_state(4), ids[0], offset)
    np.testing.assert_allclose(direction(first), wanted[0], atol=1e-5)

    space.wrap(vectors).save("v.npz")
    assert run("export", "v.npz", "--format", "gguf", "--output", "again.gguf")[0] == 0
    assert score("--vectors again.gguf") == score("--vectors v.npz")
    assert score("--vectors v.npz") == score(f"--vectors v.gguf --model {tiny_llama}")


def test_as_many_rows_as_blocks_are_told_apart_by_their_width(files, run):
    np.save("two.npy", normal(2, 64))
    flags = "--model", "m", "--site", "block:1-2", "--format", "safetensors"
    assert run("export", "two.npy", *flags, "--output", "two.safetensors")[0] == 0
    assert np.array_equal(load_file("two.safetensors")["offsets"], normal(2, 64))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("decode v.gguf", "does not name its model, only the family 'llama'"),
        ("decode flat.npy --site block:1-2", "does not name its model"),
        ("decode flat.npy --model m", "give --site"),
        ("decode flat.npy --model m --site block:1", "have 64 values each, and"),
        ("decode flat.npy --model m --site block:7", "blocks go from 0 to 2"),
        ("decode cube.npy --model m --site block:0-2", "takes 3 slices of width 32"),
        ("decode wide.gguf --model m", "have 1 slice of width 64, and"),
        ("decode narrow.npy --model m --site block:1", "have 2 slices of width 16, and"),
        ("decode deep.gguf --model m", "output of block 3"),
        ("decode qwen.gguf --model m", "made for a qwen2 model"),
        ("decode falcon.gguf --model m", "made for a falcon model"),
        ("decode v.gguf --model m --site block:1", "acts at block:1+2, and not at block:1"),
        ("decode v.gguf --model m --site block", "acts at block:1+2, and not at block:1"),
        ("decode v.safetensors --site first:1-2", "acts at block:1+2, and not at first:1-2"),
        ("decode v.npz --site prefix", "acts at block:1+2, and not at prefix"),
        ("recover s.txt --init wide.gguf --model m", "have 1 slice of width 64, and"),
        ("neighbours s.txt --pool qwen.gguf --model m", "made for a qwen2 model"),
        ("export v.gguf --model m --format gguf --output v.gguf --overwrite --site 9", "not at 9"),
    ],
)
def test_a_misfit_is_refused_before_the_weights_are_read(files, run, monkeypatch, arguments, cause):
    control_vector("wide.gguf", {1: Z[0]})
    control_vector("deep.gguf", {1: SLICES[0], 3: SLICES[1]})
    control_vector("qwen.gguf", {1: SLICES[0]}, hint="qwen2")
    control_vector("falcon.gguf", {1: SLICES[0]}, hint="falcon")
    np.save("narrow.npy", normal(1, 2, 16))
    monkeypatch.delattr(Checkpoint, "read")
    status, out, said = run(*arguments.split())
    assert (status, out, said.count("\n")) == (2, "", 1) and cause in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("decode v.safetensors --strict", "stands for no text"),
        ("decode v.gguf --model wiki-small", "only a transformer has sites"),
        ("decode v.npz --site first", "acts at block:1+2, and not at first:1"),
        ("decode flat.npy --model wiki-small", "takes 1,024 values"),
        ("decode v.safetensors --model wiki-small", "were fitted for the model"),
        ("recover s.txt --init v.gguf --model m --site block:1-2 --dim 8", "leave out --dim"),
        ("neighbours v.npz --pool one.gguf", "acts at block:2, and this space"),
        ("export v.safetensors --format safetensors --output v.safetensors --overwrite", "input"),
        ("export one.gguf --model m --format gguf --output one.gguf --overwrite", "the input"),
        ("export one.gguf --model m --format gguf --output o.gguf --margin 2", "can be refitted"),
        ("score s.txt --model m --vectors v.gguf --output v.gguf --overwrite", "the input"),
    ],
)
def test_other_misuse_is_refused_and_changes_no_file(files, run, tmp_path, arguments, cause):
    control_vector("one.gguf", {1: SLICES[0]})
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    status, out, said = run(*arguments.split())
    assert (status, out, said.count("\n")) == (2, "", 1) and cause in said
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


@pytest.mark.parametrize(
    ("family", "hint"),
    [
        ("mistral", "llama"),
        ("llama-tied", "mistral"),
        ("neox", "gptneox"),
        ("olmo3", "olmo2"),
        ("gemma3_text", "gemma3"),
        ("gpt2", "my happy vector"),
        ("gpt2", None),
    ],
)
def test_either_tools_name_for_the_family_is_accepted(tmp_path, family, hint):
    folder = pretrained_folder(family, tmp_path)
    config = json.loads((folder / "config.json").read_text())
    direction = normal(config.get("hidden_size") or config["n_embd"])
    vectors = ss.Vectors.load(control_vector(tmp_path / "v.gguf", {1: direction}, hint))
    assert ss.load_for(vectors, folder).model.site == "block:2"


def test_python_takes_imported_vectors(files, tiny_llama, space, expected):
    control = ss.Vectors.load("v.gguf")
    array = ss.Vectors.load("flat.npy")
    blocks = ss.Vectors.load("blocks.npy")
    assert ss.load_for(control, tiny_llama).provenance == space.provenance
    assert ss.load_for(blocks, tiny_llama, site="block:1-2").provenance == space.provenance
    for vectors in control, array, ss.Vectors.load("v.safetensors"), blocks.z, SLICES[None]:
        assert space.score(TEXT, vectors).log_prob[0] == expected
    assert space.decode(control) == space.decode(Z)
    assert np.array_equal(space.rows_for(SLICES, 3), space.rows_for(control, 3))
    with pytest.raises(ss.InputError, match=r"give their array, vectors\.z"):
        space.decode(blocks)
    with pytest.raises(ss.InputError, match=r"acts at block:1\+2, and this space"):
        ss.load(space.model, site="block:0-1").decode(control)
    options = {"format": "safetensors", "model": tiny_llama, "site": "block:1-2"}
    ss.export_vectors(blocks, "blocks.safetensors", **options)
    assert np.array_equal(ss.Vectors.load("blocks.safetensors").z, Z)
    space.wrap(control).save("kept.npz")
    assert ss.Vectors.load("kept.npz").provenance == space.provenance


def test_an_export_of_a_projected_vector_is_read_as_its_offset(run, score, tiny_llama):
    small = ss.load(tiny_llama, site="block:2", dim=8)
    vectors = small.wrap(3 * normal(8))
    vectors.save("v.npz")
    for format in "gguf", "safetensors":
        ss.export_vectors(vectors, f"v.{format}", format=format)
        assert score(f"--vectors v.{format}") == pytest.approx(score("--vectors v.npz"), abs=1e-4)


def test_a_control_vector_is_exported_again_unchanged(files, run, tiny_llama):
    control_vector("one.gguf", {1: SLICES[0]})
    status, _, said = run("export", "one.gguf", "--model", "m", "--format", "gguf", "--output", "o")
    assert status == 0 and "recovered" not in said and "refit" not in said
    again = ss.Vectors.load("o")
    assert np.array_equal(again.z, SLICES[:1]) and again.injection["site"] == "block:2"
    assert again.fingerprint == ss.load(tiny_llama).model.fingerprint


def test_an_export_finds_a_local_model(run, score, tmp_path, space, expected, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    ss.export_vectors(space.wrap(Z), "v.safetensors", format="safetensors")
    status, _, said = run("decode", "v.safetensors")
    assert status == 2 and "if that model has moved, name it" in said
    assert score(f"--vectors v.safetensors --model {space.model.name}") == expected
    # Release 0.1.0 wrote the folder's whole path.
    metadata = {"model": space.model.name, "fingerprint": space.model.fingerprint}
    metadata |= {"site": "block:1+2", "start_id": "256", "exported_by": "sentspace"}
    save_file({"offsets": Z}, "old.safetensors", metadata)
    assert score("--vectors old.safetensors") == expected
    shutil.copytree(space.model.name, "llama-tied")
    assert score("--vectors v.safetensors") == expected


def test_an_export_of_a_chat_uses_the_chat_template(run, score, tmp_path):
    chatting = ss.load(chat_folder(tmp_path), site="block:2")
    vectors = chatting.wrap(SLICES[0], prompts="Hi", chat=True)
    ss.export_vectors(vectors, "v.gguf", format="gguf")
    [wanted] = chatting.score(TEXT, vectors).log_prob
    assert score("--vectors v.gguf --prompt Hi") == pytest.approx(wanted, abs=1e-4)
    assert "an export holds no prompts" in run("decode", "v.gguf")[2]
    [plain] = chatting.score(TEXT, SLICES[0]).log_prob
    assert score("--vectors v.gguf --no-chat") == pytest.approx(plain, abs=1e-4)


def test_a_gguf_model_takes_control_vectors_and_finds_its_own_exports(run, score, tmp_path):
    tiny_gguf(tmp_path / "m.gguf")
    tiny_gguf(tmp_path / "q.gguf", quantization="Q8_0")
    exact = ss.load("m.gguf", site="block:1")
    z = normal(exact.dim)
    wanted = pytest.approx(exact.score(TEXT, z).log_prob[0], abs=1e-4)
    control_vector("v.gguf", {0: z})
    assert score("--vectors v.gguf --model m.gguf") == wanted
    ss.export_vectors(exact.wrap(z), "v.safetensors", format="safetensors")
    assert score("--vectors v.safetensors") == wanted
    assert "were fitted for the model" in run("decode", "v.safetensors", "--model", "q.gguf")[2]

    # A control vector is meant to be run with any quantisation of its model.
    control_vector("own.gguf", {0: z}, model="m.gguf", fingerprint=exact.model.fingerprint)
    status, _, said = run("score", "--text", TEXT, "--vectors", "own.gguf", "--model", "q.gguf")
    assert status == 0 and said.count("may say another text here") == 1
    control_vector("gpt2.gguf", {0: z}, hint="gpt2")
    assert "made for a gpt2 model" in run("decode", "gpt2.gguf", "--model", "m.gguf")[2]
    assert "no control vector" in run("decode", "m.gguf")[2]


def test_an_lstm_takes_its_export_and_an_array(run, tiny):
    z = 3 * normal(2, tiny.dim)
    tiny.wrap(z).save("v.npz")
    np.save("v.npy", z)
    assert run("export", "v.npz", "--format", "safetensors", "--output", "v.safetensors")[0] == 0
    said = run("decode", "v.npz", "--max-tokens", 5)[1]
    assert run("decode", "v.safetensors", "--max-tokens", 5)[1] == said
    assert run("decode", "v.npy", "--model", tiny.model.name, "--max-tokens", 5)[1] == said


def test_groups_of_any_format_are_compared_without_a_verdict(files, run, tmp_path, space):
    np.save("pool.npy", np.concatenate([-Z, 2 * Z]))
    flags = "--pool", "pool.npy", "--model", "m", "--strict", "--output", "n.jsonl"
    status, _, said = run("neighbours", "v.gguf", *flags)
    assert status == 0 and "recovered" not in said
    found = [(row["row"], row["similarity"]) for row in read_rows(tmp_path / "n.jsonl")]
    assert found == [(1, pytest.approx(1)), (0, pytest.approx(-1))]

    np.save("zero.npy", np.zeros(64))
    flags = "--from", "zero.npy", "--to", "v.safetensors", "--strict", "--output", "s.jsonl"
    status, _, said = run("steer", "blocks.npy", *flags)
    assert status == 0 and "recovered" not in said
    [row] = read_rows(tmp_path / "s.jsonl")
    assert [row["steered"]] == space.decode(2 * Z) and row["recovered"] is None


def test_neurons_shows_texts_under_a_control_vector(files, run, tmp_path):
    flags = "--vectors", "v.gguf", "--model", "m", "--unit", "residual2:0", "--output", "p.html"
    assert run("neurons", "s.txt", *flags)[0] == 0
    page = (tmp_path / "p.html").read_text()
    assert "with z" in page and "not recovered" not in page


@pytest.mark.slow
def test_fits_start_from_a_control_vector_at_its_site(files, run):
    flags = "--init", "v.gguf", "--model", "m", "--steps", 0, "--output", "fitted.npz"
    assert run("encode", "s.txt", *flags)[0] == 0
    fitted = ss.Vectors.load("fitted.npz")
    assert fitted.injection["site"] == "block:1+2"
    np.testing.assert_allclose(fitted.z, [Z[0], Z[0]], atol=1e-4)


def test_info_describes_each_format(files, run, tmp_path, monkeypatch):
    def facts(name):
        lines = run("info", name)[1].splitlines()
        return {key: value.strip() for key, _, value in (line.partition("  ") for line in lines)}

    wanted = {"kind": "control vector", "site": "block:1+2", "width": "32", "needs": "--model"}
    assert wanted.items() <= facts("v.gguf").items()
    assert facts("flat.npy")["needs"] == "--model, and --site for a transformer"
    export = facts("v.safetensors")
    assert export["fingerprint"] == facts("v.npz")["fingerprint"] and "needs" not in export

    tiny_gguf(tmp_path / "q.gguf", quantization="Q8_0")
    monkeypatch.delattr(GgufTensor, "values")
    model = facts("q.gguf")
    assert model["kind"] == "GGUF model (llama)" and " in Q8_0" in model["weights"]
