"""Training a checkpoint, and using it: the loop, what it is given, and prediction beside it."""
