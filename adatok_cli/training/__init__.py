"""Training LIT: data, losses and the loop."""
