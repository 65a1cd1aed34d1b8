"""The launcher that rebuilds the evaluation data, and the sources and checksums of that data."""
