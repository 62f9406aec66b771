"""STAND-IN for PyTorch: a version, and enough of utils.cpp_extension to build the DeepEP stand-in."""

from . import version

__version__ = version.__version__
