"""The tau rule, the references, and the coding of kept tokens."""
