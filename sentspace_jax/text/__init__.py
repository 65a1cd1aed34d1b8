"""Reading text files, preprocessing and tokenizing."""
