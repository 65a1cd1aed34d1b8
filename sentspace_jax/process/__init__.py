"""This process and its machine: signals, threads, progress bars, cores and memory."""
