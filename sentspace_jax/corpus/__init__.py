"""The paper's pipeline, from raw documents to a corpus that is ready for training."""
