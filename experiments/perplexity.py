"""Table 1: dev and test perplexity by model and corpus size."""

from pathlib import Path

import launching
import studying
from absl import flags
from launching import FLAGS
from reporting import Table, Tables, read_table

import sentspace_jax as ss
from sentspace_jax.text.reading import iter_sentences
from sentspace_jax.text.subsets import reservoir_sample


def check_earlier_table() -> None:
    """Refuses to replace a table that has models which this run would leave out."""
    path = Path(FLAGS.output, "results", "perplexity.summary.csv")
    if path.exists() and not set(read_table(path).get("model", [None])) <= {*studying.model_dims()}:
        launching.check_output(path, ".csv")


def run() -> Tables:
    check_earlier_table()
    models, corpus = studying.train(studying.model_dims()), studying.corpus()
    rows = [studying.describe_model(*entry) for entry in models.items()]
    for part in ("dev", "test"):
        if corpus.record["counts"][part]["sentences"]:
            lines, _ = reservoir_sample(iter_sentences(corpus.original(part)), FLAGS.scored, 0)
            for row, folder in zip(rows, models.values(), strict=True):
                scores = ss.load(folder).score([one.text for one in lines], progress=FLAGS.progress)
                row[f"{part}_sentences"] = len(lines)
                row[f"{part}_perplexity"] = scores.total_perplexity
    return {"summary": Table(rows)}


if __name__ == "__main__":
    flags.DEFINE_integer("scored", 10**6, "The most sentences scored in a part.", lower_bound=1)
    studying.launch("perplexity", run)
