"""What is kept on disk so that later runs start sooner: compiled programs and preconditioners."""
