"""Code that several launchers share. Nothing in this folder is a launcher."""
