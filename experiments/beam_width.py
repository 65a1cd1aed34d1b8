"""Table 2: the same fits, decoded at several beam widths."""

import studying

if __name__ == "__main__":
    studying.launch("beam_width", lambda: studying.sweep("beam_width").tables)
