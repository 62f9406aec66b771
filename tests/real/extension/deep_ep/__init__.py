"""Not DeepEP: see setup.py."""

import importlib
from pathlib import Path

# First, as it loads the libraries that the extension links.
import torch

IS_V1 = (Path(__file__).parent.parent / "tests/test_internode.py").exists()
native = importlib.import_module("deep_ep_cpp" if IS_V1 else "deep_ep._C")


class Buffer:
    def __init__(self, group, count):
        self.values = torch.arange(count, dtype=torch.int32, device="cuda")

    def square(self):
        native.squares(self.values.data_ptr(), len(self.values))
