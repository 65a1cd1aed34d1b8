"""What is kept on disk: atomic files, checked records, job folders and vector files."""
