import jax
import numpy as np

import sentspace_jax as ss
from sentspace_jax.models import activation_norms as sizes


def test_norms_are_the_median_lengths_of_the_states_at_the_site(tiny_llama):
    model = ss.load(tiny_llama, site="block:1+2").model
    ids = [model.tokenizer.start_id, *model.tokenizer.encode(sizes._TEXT)]
    states = model.network.states_at_offset(np.array(ids[: model.network.max_positions]))
    lengths = np.linalg.norm(np.reshape(states, (len(states), 2, -1)), axis=2)
    np.testing.assert_allclose(sizes.activation_norms(model), np.median(lengths, axis=0), rtol=1e-4)


def test_each_slice_counts_relative_to_its_own_activations():
    z = np.array([6.0, 0.0, 0.0, 400.0])
    assert sizes.relative_size(z, np.array([2.0, 100.0])) == 5


def test_an_lstm_has_a_norm_for_each_hidden_state_and_cell(tiny):
    network = tiny.model.network
    tokenizer = tiny.model.tokenizer
    step = jax.jit(lambda state, token: network.step(state, token, jax.numpy.zeros_like)[0])
    state = network.initial_state(0)
    lengths = []
    for token in [tokenizer.start_id, *tokenizer.encode(sizes._TEXT)]:
        state = step(state, token)
        lengths.append(np.linalg.norm(np.reshape(state, (4, 32)), axis=1))
    np.testing.assert_allclose(tiny.activation_norms, np.median(lengths, axis=0), rtol=1e-4)
