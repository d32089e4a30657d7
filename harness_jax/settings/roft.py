"""The config fields of retrospection training. The defaults are the authors'."""

from dataclasses import dataclass

from harness_jax.settings.ranges import Count, CountOrZero, NonNegative, Positive, Share


@dataclass(frozen=True)
class RoftSettings:
    retrospections: Count = 4  # Of each attempt.
    temperature: NonNegative = 0.9
    max_tokens: Count = 8192  # One that reaches this is dropped.
    max_length: Count = 131_072  # So is one that is longer than this with its prompt.
    verdict: bool = True  # The prompt shows the verdict and the verifier's output.
    gradient_scale: Positive = 4.0  # Multiplies the gradient before it is clipped.
    task_chars: Count = 4000
    field_chars: Count = 600  # Of each thought, action and observation.
    trajectory_chars: Count = 24_000  # Of all steps, after those cuts.
    artefact_chars: Count = 2000  # Of the final patch, program or answer.
    output_chars: Count = 3000  # Of what the verifier printed.
    guard_batches: CountOrZero = 2  # Collapsed batches in a row that stop the run. 0 is no guard.
    guard_median: CountOrZero = 100  # A batch has collapsed if its median target has fewer tokens,
    guard_short_share: Share = 0.1  # or if more than this share of its targets are short.
    short_tokens: CountOrZero = 10  # A short target has at most this many.
