"""Training: `train` adapts a model to labelled images, and `recipes` trains the shipped models from scratch."""
