"""A slow, plain NumPy decoder in float64, to check the package against.

It is written from the documented method and file formats and shares no code with the package.
"""

from pathlib import Path

import numpy as np
import sentencepiece
from safetensors.numpy import load_file


def sigmoid(x):
    return 0.5 * (1 + np.tanh(x / 2))  # This form cannot overflow, however large z is.


def log_softmax(x):
    x = x - x.max(axis=-1, keepdims=True)
    return x - np.log(np.exp(x).sum(axis=-1, keepdims=True))


class ReferenceDecoder:
    def __init__(self, folder, dim=None, projection_seed=0):
        folder = Path(folder)
        tensors = load_file(folder / "model.safetensors")
        self.weights = {name: value.astype(np.float64) for name, value in tensors.items()}
        self.tokenizer = sentencepiece.SentencePieceProcessor(str(folder / "tokenizer.model"))
        self.end = self.tokenizer.eos_id()
        self.start = self.tokenizer.bos_id() if self.tokenizer.bos_id() >= 0 else self.end
        self.layers = sum(name.startswith("lstm.weight_ih_l") for name in tensors)
        self.size = 2 * self.layers * tensors["embedding.weight"].shape[1]
        self.dim = self.size if dim is None else dim
        if self.dim < self.size:
            w = np.random.RandomState(projection_seed).standard_normal((self.size, self.dim))
            self.projection = w / np.linalg.norm(w, axis=0)
        elif self.dim % self.size:
            raise ValueError(f"a dim above {self.size} must be a multiple of it, got {dim}")

    def _offset(self, z, states):
        z = np.asarray(z, np.float64).reshape(self.dim)
        if self.dim == self.size:
            return z
        if self.dim < self.size:
            return self.projection @ z
        slices = z.reshape(-1, self.size)
        return np.exp(log_softmax(states @ slices.T)) @ slices

    def _step(self, z, states, tokens):
        """Advance a batch of states, laid out [h1, c1, h2, c2, ...]; return them and the logits."""
        w = self.weights
        old = np.split(states + self._offset(z, states), 2 * self.layers, axis=1)
        x, new = w["embedding.weight"][tokens], []
        for n in range(self.layers):
            gates = x @ w[f"lstm.weight_ih_l{n}"].T + w[f"lstm.bias_ih_l{n}"]
            gates += old[2 * n] @ w[f"lstm.weight_hh_l{n}"].T + w[f"lstm.bias_hh_l{n}"]
            i, f, g, o = np.split(gates, 4, axis=1)
            c = sigmoid(f) * old[2 * n + 1] + sigmoid(i) * np.tanh(g)
            x = sigmoid(o) * np.tanh(c)  # The next layer and the readout see h without the offset.
            new += [x, c]
        return np.hstack(new), x @ w["embedding.weight"].T + w["output.bias"]

    def logits(self, z, inputs):
        """Teacher-forced logits [T, V]; `inputs` begins with the start token."""
        states, rows = np.zeros((1, self.size)), []
        for token in inputs:
            states, logits = self._step(z, states, [int(token)])
            rows.append(logits[0])
        return np.array(rows)

    def search(self, z, width=1, max_tokens=256):
        """Beam search. Return (ids without the end token, log-probability, finished)."""
        paths, scores, states = [[self.start]], np.zeros(1), np.zeros((1, self.size))
        best = None
        # The cap does not count the end token, so one extra step lets a full-length path end.
        for length in range(max_tokens + 1):
            states, logits = self._step(z, states, [path[-1] for path in paths])
            totals = scores[:, None] + log_softmax(logits)
            # A stable sort gives ties to the earlier path and the lower id, as argmax does.
            ranked = np.argsort(-totals, axis=None, kind="stable")[: 2 * width]
            live = []
            for rank, index in enumerate(ranked):
                parent, token = divmod(int(index), totals.shape[1])
                if token != self.end:
                    live.append((parent, token))
                elif rank < width and (best is None or totals[parent, token] > best[1]):
                    best = (paths[parent][1:], float(totals[parent, token]), True)
            if length == max_tokens:
                break
            live = live[:width]
            paths = [paths[parent] + [token] for parent, token in live]
            scores = np.array([totals[parent, token] for parent, token in live])
            states = states[[parent for parent, _ in live]]
            # Scores only fall as paths grow, so no live one can overtake from here.
            if best is not None and best[1] >= scores[0]:
                break
        return best or (paths[0][1:], float(scores[0]), False)

    def decode(self, z, width=1, max_tokens=256):
        return self.tokenizer.decode(self.search(z, width, max_tokens)[0])
