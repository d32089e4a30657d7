"""The half of a user's grader that runs in the sandbox. It imports little, to start quickly."""

import base64
import pickle
from collections.abc import Sequence
from typing import Any

from harness_jax.formats.text import load_module


def grade(
    script: Sequence[str], name: str, answer: str, packed_item: str
) -> tuple[float, str] | str:
    """The score and the feedback, or else what the sandbox denied to the file."""
    try:
        module = load_module(*script)
        item = pickle.loads(base64.b64decode(packed_item))
    except (Exception, SystemExit) as error:  # All this worked outside.
        return f"{type(error).__name__}: {error}"
    try:
        verdict = getattr(module, name)(answer, item)
    except (OSError, ImportError) as error:
        return f"{type(error).__name__}: {error}"
    return read_verdict(verdict)


def read_verdict(verdict: Any) -> tuple[float, str]:
    """The score and the feedback in what a grader returned: a score, or both."""
    score, feedback = verdict if isinstance(verdict, tuple | list) else (verdict, None)
    return float(score), str(feedback or "")[:10_000]
