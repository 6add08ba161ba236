"""Running a model directory over data: search, layer outputs, priors and perplexity.

This module imports no TensorFlow, so that a job graph can hold and check a `Search`.
"""

from highbeam.decoding.options import Search

__all__ = ["Search"]
