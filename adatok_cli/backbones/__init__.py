"""Frozen autoencoders behind one protocol."""
