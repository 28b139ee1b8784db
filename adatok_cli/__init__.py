"""adatok: a video codec that stores only the latent tokens that changed."""
