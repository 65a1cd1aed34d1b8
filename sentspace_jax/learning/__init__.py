"""Learning a steering vector: one vector that changes how a model answers, and little else.

The vector z has a slice for each block from 2 up. It minimises

    loss on the examples + weight * the KL divergence from the plain model on neutral text

and held-out examples choose its step, its blocks and its strength. The modules, in reading order:

- `api.py` has `learn`, which checks its `arguments.py` and runs a `job.py`.
- `inputs.py` turns the caller's texts into *items* (`items.py`), and holds some out.
- `own_text.py` lets the model write the neutral text, and the answers that are to be imitated.
- `losses.py` defines the loss, as weights on each token, with the help of `avoidance.py`.
- `minibatches.py` decides which items each step reads, and `start_token.py` how they begin.
- `trainer.py` takes the steps, and `selection.py` judges vectors on the held-out items.
- `runner.py` runs the network on the devices, in the `lanes.py` that `passes.py` computes.
- `saved_work.py` lets the job resume, and writes the vector file.
"""
