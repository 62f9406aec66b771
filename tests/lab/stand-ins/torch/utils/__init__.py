"""STAND-IN for torch.utils."""
