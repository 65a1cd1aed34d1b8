"""One trainer (`loop.run_training`), and the language model's use of it (`trainer.train`)."""
