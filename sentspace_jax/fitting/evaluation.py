from sentspace_jax.fitting.objectives import evaluate as evaluate
