"""Measures dev and test perplexity by model size and corpus size, as in the paper's Table 1.

The table is written to OUTPUT/results/perplexity.summary.csv.
"""

import sys
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

import sentspace_jax as ss
from common import launching, studying
from common.launching import FLAGS
from common.reporting import Table, Tables, read_table
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.subsets import reservoir_sample


def check_earlier_table() -> None:
    """Refuses to replace a table that has models which this run would leave out."""
    path = Path(FLAGS.output, "results", "perplexity.summary.csv")
    if not path.exists():
        return
    # A table without this column is not ours, and [None] makes it count as having other models.
    earlier_models = set(read_table(path).get("model", [None]))
    if not earlier_models <= set(studying.model_dims()):
        launching.check_output(path, ".csv")


def run() -> Tables:
    """Trains the models, and scores a sample of each held-out part with every model."""
    check_earlier_table()
    models = studying.train(studying.model_dims())
    corpus = studying.corpus()
    rows = [studying.describe_model(name, folder) for name, folder in models.items()]
    for part in ("dev", "test"):
        if not corpus.record["counts"][part]["sentences"]:
            continue
        lines, _ = reservoir_sample(iter_sentences(corpus.original(part)), FLAGS.scored, 0)
        texts = [line.text for line in lines]
        for row, folder in zip(rows, models.values(), strict=True):
            scores = ss.load(folder).score(texts, progress=FLAGS.progress)
            row[f"{part}_sentences"] = len(texts)
            row[f"{part}_perplexity"] = scores.total_perplexity
    return {"summary": Table(rows)}


if __name__ == "__main__":
    flags.DEFINE_integer(
        "scored", 10**6, "The most sentences that are scored in each held-out part.", lower_bound=1
    )
    studying.launch("perplexity", run)
