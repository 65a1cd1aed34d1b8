"""The one reader of users' text files.

A file passes through four stages:

1. `content` unpacks it and decodes it into lines.
2. `formats` chooses its format: by a flag, by its suffix, or by one of the `signatures`.
3. That format's module turns it into records, which hold the columns that the caller asked for.
4. `texts`, `prompted`, `pairs` and `minimal_pairs` turn records into what the commands work on.
   For `prompted`, `forms` first chooses the columns of the texts and the prompts.

No stage may lose or change a text on a guess. Where a file can be read in two ways, it is refused
with the flag that decides.
"""

from sentspace_jax.text.reading.prompted import read_chats
from sentspace_jax.text.reading.source import TextFile
from sentspace_jax.text.reading.texts import Line, iter_sentences, read_sentences

__all__ = ["Line", "TextFile", "iter_sentences", "read_chats", "read_sentences"]
