"""Sets JAX and the caches up through the environment, which subprocesses inherit."""

import atexit
import os
import shutil
import tempfile


def _temporary_folder(name):
    folder = tempfile.mkdtemp(prefix=f"harness-jax-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_COMPILATION_CACHE_DIR"] = _temporary_folder("compilations")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"  # Tiny models spend their time compiling.
os.environ["HARNESS_JAX_INDEX_FOLDER"] = _temporary_folder("indexes")
