"""Train a proposer model to revise the harness around a frozen solver (arXiv:2609.35738).

The public Python interface is `harness_jax.learner.__all__`. Every other name is private.
"""
