"""The limits on the size of the files that users give."""

MAX_LINE_CHARACTERS = 1_000_000
MAX_DOCUMENT_CHARACTERS = 10_000_000
MAX_JSON_CHARACTERS = 100_000_000
MAX_HELD_GIB, MAX_HELD_ROWS = 2, 20_000_000  # unless the file is streamed
MAX_UNPACKED_MIB, MAX_PACKING_RATIO = 128, 100  # a file may pass one, but not both
