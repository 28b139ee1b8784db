"""Pictures of what the codec did: plots, and the mask drawn on frames."""
