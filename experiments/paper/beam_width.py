"""Measures how recovery depends on the beam width, as in the paper's Table 2.

A recipe that does not stop early is fitted once, and the same vectors are decoded at each of
--beams. The tables are written to OUTPUT/results/beam_width.*.csv.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where `common` is found

from common import studying

if __name__ == "__main__":
    studying.launch("beam_width", lambda: studying.sweep("beam_width").tables)
