"""The limits on the size of the files that users give."""

MAX_LINE_CHARACTERS = 1_000_000
MAX_DOCUMENT_CHARACTERS = 10_000_000
MAX_JSON_CHARACTERS = 100_000_000
# These two limits apply to a file that is held in memory, and not to one that is streamed.
MAX_HELD_GIB = 2
MAX_HELD_ROWS = 20_000_000
# A compressed file is refused only if it exceeds both of these limits when it is unpacked.
MAX_UNPACKED_MIB = 128
MAX_PACKING_RATIO = 100
