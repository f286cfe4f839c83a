"""Request traces, read or generated. This imports NumPy, so import it lazily."""

from .generate import generate_trace
from .load import load_trace
from .model import Trace

__all__ = ["Trace", "generate_trace", "load_trace"]
