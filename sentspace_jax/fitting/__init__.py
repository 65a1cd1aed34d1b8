"""Finding the vector for a sentence: objectives, solvers and the batch driver."""
