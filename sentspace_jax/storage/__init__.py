"""Everything that the library keeps on disk: vector files, records, tables and resumable jobs.

Files are replaced atomically, and are checked when they are read. `outputs` holds the rule for what
may be overwritten.
"""
