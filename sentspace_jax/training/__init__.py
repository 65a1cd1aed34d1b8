"""Trains LSTM language models, with a trainer that `seq2seq` also uses for its encoders.

`language_model.train` is the entry point. It describes its run to `trainer`, which claims the
output folder (`run_folder`), runs the steps (`loop` and `update`) and saves `checkpoints`.
`corpora` and `data` turn text files into batches.
"""
