"""From files of bars to the tensors that the models learn from."""
