"""A fit's decoder reuses the blocks below the site, and still gives a real decoding's verdict."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.fit import algorithm
from sentspace_jax.fit.forward import precompute
from sentspace_jax.jax_utils.trees import take


@pytest.mark.parametrize(("prompt", "end"), [(None, True), ([7] * 19, False)])
def test_the_verdict_is_that_of_a_whole_decoding(tiny_llama, prompt, end):
    space = ss.load(tiny_llama, site=2)
    network = space.model.network
    problem = space.engine(ss.make_recipe(precondition=False), 30).problem()
    z = np.random.RandomState(0).randn(space.dim).astype(np.float32) / 10
    [said] = space.search(z, prompts=prompt and [prompt], max_tokens=6)
    # With its last token as the end token, the model says a whole text that no fit had to find.
    assert len(said.ids) == 6
    last = max(at for at, token in enumerate(said.ids) if token not in said.ids[:at])
    right = said.ids[:last]
    assert right
    problem = problem.replace(end_ids=jnp.array([said.ids[last]]))
    texts = [right, [*right[:-1], right[-1] ^ 1], [right[0] ^ 1, *right[1:]], [*right, 9]]
    tokens = ss.pad_tokens(
        texts,
        start_id=space.model.tokenizer.start_id,
        end_id=said.ids[last],
        positions=31,
        prompts=prompt and [prompt] * len(texts),
        end=end,
    )

    def verify(row, reuses):
        state = algorithm.init(problem, row, z)._replace(phase=jnp.int32(algorithm.CANDIDATE))
        kept = precompute(problem, row) if reuses else None
        return algorithm.verify(problem, row, state, kept, max_tokens=30)

    assert network.decodes_above_site
    whole, reused = (jax.jit(jax.vmap(lambda row, r=r: verify(row, r)))(tokens) for r in (0, 1))
    for state, _ in whole, reused:
        assert (state.status == ss.Status.RECOVERED.code).tolist() == [True, False, False, False]
    found = take(reused[1], 0)
    assert found.tokens[: len(right)].tolist() == right and bool(found.finished) == end
    if end:
        assert found.log_prob == pytest.approx(float(whole[1].log_prob[0]), abs=1e-4)


def test_a_failed_fit_reports_all_that_its_vector_says(tiny_llama):
    space = ss.load(tiny_llama, site=2)
    texts = ["A hard sentence.", "And another."]
    options = {"steps": 1, "max_tokens": 20}
    failed = space.recover(texts, **options)
    assert not any(result.recovered for result in failed)
    assert [result.decoded for result in failed] == space.decode(space.encode(texts, **options))
