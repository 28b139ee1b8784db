"""The encoder's choices. They are free to change, since no reader depends on them."""
