"""Running one piece of work over many files: finding them, naming the outputs, and spreading them over workers."""
