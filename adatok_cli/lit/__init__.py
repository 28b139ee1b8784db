"""The decoder's networks: the Latent Inpainting Transformer (LIT) and the restorer, and running them over a stream."""
