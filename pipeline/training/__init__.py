"""The training loop and its parts: steps, optimisers, EMA, validation, resuming and the log's writers."""
