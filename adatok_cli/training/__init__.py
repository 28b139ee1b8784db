"""Training LIT and the restorer: data, losses and the loop."""
