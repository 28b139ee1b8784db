"""The Latent Inpainting Transformer (LIT), and running it over a stream."""
