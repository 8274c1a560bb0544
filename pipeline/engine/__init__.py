"""What the modes share to run a model: sampling, loading batches and weights, evaluating, and its cache."""
