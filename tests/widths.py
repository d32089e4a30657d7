"""Has the learner and the sampler pad to fewer shapes, each of which takes a second to trace.

tests/learner and tests/sampler show that padding changes no result.
"""

import contextlib

import pytest

from harness_jax.learner import batches
from harness_jax.sampler.runner import SamplerShapes


@contextlib.contextmanager
def few_widths(prompt, response):
    """Shorter prompts, and shorter responses of more than 16 tokens, get these widths."""
    bucket, width = batches.bucket, batches.prompt_width
    with pytest.MonkeyPatch.context() as patch, few_batch_sizes():
        patch.setattr(batches, "bucket", lambda n: response if 16 < n < response else bucket(n))
        patch.setattr(batches, "prompt_width", lambda n, mesh: width(max(n, prompt + 1), mesh))
        yield


@contextlib.contextmanager
def few_batch_sizes():
    """The sampler prefills at its largest size, and decodes at that or at four rows."""
    prefill, decode = SamplerShapes.prefill.fget, SamplerShapes.decode.fget

    def two_sizes(shapes):
        most = decode(shapes)[-1]
        return sorted({min(4, most), most})

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SamplerShapes, "prefill", property(lambda shapes: prefill(shapes)[-1:]))
        patch.setattr(SamplerShapes, "decode", property(two_sizes))
        yield
