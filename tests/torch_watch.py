"""Notes the operations that have failed on GPUs, as they reach torch's kernels."""

from torch.utils._python_dispatch import TorchDispatchMode


class Watch(TorchDispatchMode):
    most_padded_axes = largest_attention_batch = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "pad" in func.__name__:
            self.most_padded_axes = max(self.most_padded_axes, args[0].ndim)
        if "scaled_dot_product" in func.__name__:
            self.largest_attention_batch = max(self.largest_attention_batch, len(args[0]))
        return func(*args, **(kwargs or {}))
