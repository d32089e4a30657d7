"""Sets JAX up through the environment: subprocesses inherit it, and nothing here imports JAX."""

import atexit
import os
import shutil
import tempfile

_compilations = tempfile.mkdtemp(prefix="harness-jax-compilations-")
atexit.register(shutil.rmtree, _compilations, ignore_errors=True)

os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_COMPILATION_CACHE_DIR"] = _compilations
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Tiny models spend their time compiling.
