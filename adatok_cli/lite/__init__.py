"""The built-in backbone, and all that exists only for it."""
