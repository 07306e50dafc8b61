"""What the question-answering benchmarks share."""
