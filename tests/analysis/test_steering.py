import jax
import numpy as np
import pytest

import sentspace_jax as ss
from sentspace_jax.analysis.steering import mean_activations, mean_difference


def test_a_mean_difference_is_of_the_texts_own_tokens_at_each_block_of_the_site(tiny_llama):
    space = ss.load(tiny_llama, site="block:1-2")
    tokenizer, network = space.model.tokenizer, space.model.network

    def mean(text):
        inputs = np.array([tokenizer.start_id, *tokenizer.encode(f"Say:{text}")])
        streams = [jax.jit(network.at_site(block).precompute)(inputs) for block in (1, 2)]
        return np.hstack(streams)[-len(text) :].mean(axis=0)

    found = mean_difference(space, ["owl", "hen"], "fox", prompts=iter(["Say:"]))
    np.testing.assert_allclose(found, mean("fox") - (mean("owl") + mean("hen")) / 2, atol=1e-4)


def test_an_lstms_activations_are_its_state():
    space = ss.load()
    tokenizer, network = space.model.tokenizer, space.model.network
    [token], state = tokenizer.encode("the"), network.initial_state(2)
    step = jax.jit(ss.step_function(network, space.injection, np.zeros(space.dim)))
    for one in (tokenizer.start_id, token):
        state, _ = step(state, one)
    np.testing.assert_allclose(mean_activations(space, "the")[0], state, atol=1e-5)


def test_a_text_joins_its_prompt_as_it_does_in_a_fit():
    space = ss.load()
    [the] = mean_activations(space, " the", prompts="It was")
    [by_ids] = mean_activations(space, space.model.tokenizer.encode("the"), prompts="It was")
    np.testing.assert_array_equal(the, by_ids)


@pytest.mark.parametrize(
    ("options", "source", "cause"),
    [
        ({"dim": 8}, "a", "own dim"),
        ({"site": "prefix"}, "a", "own dim"),
        ({}, ["a", ""], r"texts\[1\] is empty"),
    ],
)
def test_what_has_no_such_activations_is_refused(tiny_llama, options, source, cause):
    with pytest.raises(ss.InputError, match=cause):
        mean_difference(ss.load(tiny_llama, **options), source, "b")
