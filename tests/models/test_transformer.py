"""Each family against the logits that `transformers` gave: see make_references.py."""

import dataclasses

import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.fit.objectives import split_logits
from sentspace_jax.jax_utils.precision import full_precision
from sentspace_jax.jax_utils.trees import take
from sentspace_jax.models.injection import make_injection
from sentspace_jax.models.transformer import products
from sentspace_jax.models.transformer.sites import parse_site
from tests.helpers import PRETRAINED, change_json, pretrained_folder

NAMES = sorted(path.name for path in PRETRAINED.iterdir())
QUICK = {(name, "block:0+2") for name in NAMES} | {("llama-tied", "first:0+2")}
QUICK |= {(name, "prefix:2") for name in ("gpt2", "neox", "gemma3_text", "granite")}


@jax.jit
def forced_and_cached(network, injection, z, inputs):
    step = ss.step_function(network, injection, z)
    cached = jax.lax.scan(step, network.initial_state(len(inputs) + 3), inputs)[1]
    return ss.logits(network, injection, z, inputs), cached


@pytest.mark.parametrize(
    ("name", "site"),
    [
        pytest.param(name, site, marks=[] if (name, site) in QUICK else pytest.mark.slow)
        for name in NAMES
        for site in ("block:0+2", "first:0+2", "prefix:2")
    ],
)
def test_full_and_cached_passes_give_the_logits_of_transformers(name, site, tmp_path):
    reference = np.load(PRETRAINED / name / "reference.npz")
    space = ss.load(pretrained_folder(name, tmp_path), site=site)
    cases = {site: reference["z"]}
    if not site.startswith("prefix"):
        cases["plain"] = 0 * reference["z"]
    for case, z in cases.items():
        found = forced_and_cached(space.model.network, space.injection, z, reference["inputs"])
        np.testing.assert_allclose(found, [reference[case]] * 2, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "gemma3_text" else pytest.mark.slow) for name in NAMES],
)
def test_packed_sentences_get_the_logits_of_transformers(name, tmp_path):
    reference = np.load(PRETRAINED / name / "reference.npz")
    network = ss.load(pretrained_folder(name, tmp_path), site="block:0+2").model.network
    positions = np.r_[:7, :12]
    offsets = np.outer(np.arange(19) >= 7, reference["z"])

    @jax.jit
    @full_precision
    def packed(network):
        below = network.packed_precompute(reference["inputs"][positions], positions)
        return network.readout(network.packed_features(below, offsets, positions))

    expected = np.concatenate([reference["plain"][:7], reference["block:0+2"]])
    np.testing.assert_allclose(packed(network), expected, atol=1e-4)


def test_a_shortlist_keeps_the_cap_on_logits(tmp_path):
    readout = ss.load(pretrained_folder("gemma2", tmp_path)).model.network.readout
    features, ids = 3 * np.float32(np.random.RandomState(0).randn(2, 16)), np.array([7, 200])
    expected = 4 * np.tanh(features @ np.float32(readout.weight)[ids].T / 4)
    found = jax.jit(lambda: split_logits(readout, features, ids, (ids, take(readout, ids))))()
    np.testing.assert_allclose(found[0], expected.diagonal(), atol=1e-5)
    np.testing.assert_allclose(found[1][[0, 1], [1, 0]], expected[[0, 1], [1, 0]], atol=1e-5)


@pytest.mark.slow
def test_a_fit_under_capped_logits_reports_the_capped_margin(tmp_path):
    folder = pretrained_folder("gemma2", tmp_path)
    change_json(folder / "config.json", final_logit_softcapping=2.0)
    space = ss.load(folder, site="0-2")
    vectors = space.encode(
        "Hi", recipe=dataclasses.replace(ss.make_recipe(), shortlist=32), max_tokens=7
    )
    assert vectors.recovered.all()
    ids = space.model.tokenizer.encode("Hi")
    given = space.model.network, space.injection, vectors.z[0], np.array([256, *ids])
    capped = np.asarray(jax.jit(ss.logits)(*given))

    def margin(logits):
        targets = np.eye(260, dtype=bool)[[*ids, 256]]
        return (logits[targets] - np.where(targets, -np.inf, logits).max(axis=1)).min()

    assert vectors.margin[0] == pytest.approx(margin(capped), abs=1e-4)
    assert margin(2 * np.arctanh(capped / 2)) > 1.5 * vectors.margin[0] > 0


@pytest.mark.parametrize(("site", "dim"), [("block:1-2", 192), ("first:1", 64), ("block", 8)])
def test_passes_agree_under_attention_and_projection(site, dim, tiny_llama):
    space, inputs = ss.load(tiny_llama, site=site, dim=dim), np.array([256, 3, 0, 9, 9])
    z = np.random.RandomState(0).standard_normal(dim).astype(np.float32)
    forced, cached = forced_and_cached(space.model.network, space.injection, z, inputs)
    np.testing.assert_allclose(cached, forced, atol=1e-4)
    plain = forced_and_cached(space.model.network, space.injection, 0 * z, inputs)[0]
    assert np.abs(forced[0] - plain[0]).max() > 1e-2


@pytest.mark.parametrize(("outputs", "in_pieces"), [(96, True), (97, False), (16, False)])
@pytest.mark.parametrize("batch", [(1,), (3,), (2, 3)])
def test_a_decoding_product_is_the_same_in_pieces(outputs, in_pieces, batch, monkeypatch):
    monkeypatch.setattr(products, "_PIECE", 32 * 8)
    monkeypatch.setattr(jax, "device_count", lambda: 1)
    random = np.random.RandomState(0)
    stack, rows = np.float32(random.randn(4, outputs, 8)), np.float32(random.randn(*batch, 1, 8))

    def product(rows):
        return products.one_row(stack, 2, rows) if rows.ndim == 2 else jax.vmap(product)(rows)

    np.testing.assert_allclose(product(rows), rows @ stack[2].T, atol=1e-5)
    gradient = jax.grad(lambda rows: product(rows).sum())(rows)
    np.testing.assert_allclose(gradient, np.broadcast_to(stack[2].sum(0), rows.shape), atol=1e-4)
    assert ("scan" in str(jax.make_jaxpr(product)(rows))) == (in_pieces and batch != (1,))


def test_no_position_sees_a_later_one(tiny_llama):
    network = ss.load(tiny_llama, site=2).model.network
    offset = make_injection(32, 64)(np.linspace(-1, 1, 64, dtype=np.float32))
    stream = np.random.RandomState(0).standard_normal((4, 32)).astype(np.float32)
    jacobian = jax.jit(jax.jacfwd(lambda stream: network.features(stream, offset)))(stream)
    np.testing.assert_array_equal(np.abs(jacobian).sum(axis=(1, 3)) > 0, np.tri(4, dtype=bool))


@pytest.mark.parametrize(("depth", "block"), [(1, 0), (3, 1), (6, 3), (8, 5), (12, 9), (30, 22)])
def test_the_default_site_is_high_but_leaves_three_blocks_or_half_of_them(depth, block):
    assert parse_site(None, depth=depth, positions=64).blocks == (block,)


@pytest.mark.parametrize(
    ("given", "spelled"),
    [
        (None, "block:9"),
        ("block", "block:6"),
        (3, "block:3"),
        ("first", "first:6"),
        ("block:9-11,3", "block:3+9+10+11"),
        ("prefix", "prefix:1"),
    ],
)
def test_a_site_has_one_spelling(given, spelled):
    site = parse_site(given, depth=12, positions=64)
    assert str(site) == spelled and parse_site(spelled, depth=12, positions=64) == site


@pytest.mark.parametrize(
    ("site", "cause"),
    [("12", "0 to 11"), ("block:5-3", "0 to 11"), ("prefix:63", "1 to 62"), ("middle", "block:6")],
)
def test_a_bad_site_is_refused(site, cause):
    with pytest.raises(ss.InputError, match=cause):
        parse_site(site, depth=12, positions=64)
