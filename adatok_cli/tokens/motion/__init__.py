"""The motion reference: searching for vectors, storing them, and predicting along them."""
