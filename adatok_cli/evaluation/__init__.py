"""The paper's ablation and sweep: clips through the real encoder and decoder, at several taus and fills."""
