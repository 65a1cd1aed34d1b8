"""Lists the commonest words of some text files, for `sentspace capacity --random-words`.

A word is a run of letters, in lower case. The list has one word a line, the commonest first. Words
that are equally common come in the order of their code points.
"""

import itertools
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from absl import flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import launching
from common.launching import FLAGS
from sentspace_jax.errors import InputError
from sentspace_jax.storage.files import atomic_write
from sentspace_jax.text.reading import iter_sentences


def count_words(texts: Iterable[str]) -> Counter[str]:
    """Counts the runs of letters in some texts, in lower case."""
    # Looking at each character is slow, so it is done only once for each distinct piece.
    pieces = Counter(itertools.chain.from_iterable(text.split() for text in texts))
    words: Counter[str] = Counter()
    for piece, count in pieces.items():
        for _, run_of_one_kind in itertools.groupby(piece, str.isalpha):
            word = "".join(run_of_one_kind).lower()
            # The test comes last because the lower case of "İ" holds a mark, which is no letter.
            if word.isalpha():
                words[word] += count
    return words


def run() -> None:
    """Writes the list, and prints how many words it has."""
    launching.check_output(FLAGS.output, ".txt", inputs=FLAGS.files)
    files = [launching.text_file(path) for path in FLAGS.files]
    counts = count_words(line.text for file in files for line in iter_sentences(file, held=False))
    if not counts:
        raise InputError("--files hold no words")
    words = sorted(counts, key=lambda word: (-counts[word], word))[: FLAGS.count]
    with atomic_write(FLAGS.output) as output:
        output.write("".join(f"{word}\n" for word in words).encode())
    print(f"wrote {len(words):,} of {len(counts):,} words to {FLAGS.output}")


if __name__ == "__main__":
    launching.define_output_flag("The .txt file for the list.")
    flags.DEFINE_list("files", None, "The text files whose words are counted.", required=True)
    flags.DEFINE_integer("count", 100_000, "The most words in the list.", lower_bound=1)
    launching.define_reading_flags()
    launching.define_overwrite_flag()
    launching.launch(run)
