"""ROFT: the policy explains its own attempts, and learns those explanations and nothing else.

attempt -> prompt -> K retrospections -> filters -> their likelihood -> adapter
"""

from harness_jax.train.roft.guard import collapse, metrics
from harness_jax.train.roft.loss import learner, targets
from harness_jax.train.roft.retrospection import Retrospection, retrospect

__all__ = ["Retrospection", "collapse", "learner", "metrics", "retrospect", "targets"]
