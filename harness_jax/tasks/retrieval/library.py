"""bm25s, imported without JAX.

Given the chance, it imports `jax.lax` and starts the devices. A command that only calls endpoints
needs neither, and one that trains must set its hosts up first.
"""

import sys

_lax = sys.modules.get("jax.lax")
sys.modules["jax.lax"] = None  # type: ignore[assignment]  # Importing it now fails at once.
try:
    from bm25s import BM25
    from bm25s.stopwords import STOPWORDS_EN
finally:
    if _lax:
        sys.modules["jax.lax"] = _lax
    else:
        del sys.modules["jax.lax"]

__all__ = ["BM25", "STOPWORDS_EN"]
