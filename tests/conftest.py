"""Sets JAX and the caches up through the environment, which subprocesses inherit, and deals the
tests out to the workers.
"""

import atexit
import gc
import importlib.metadata
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from harness_jax.runs.progress import log_to_stderr
from tests import jax_cache
from tests.adapt.unforked import no_forks

TESTS = Path(__file__).parent
# The files of each group share trained runs or traced programs, so one worker runs them all.
GROUPS = {"train": "training", "learner": "tensors", "models": "tensors", "sampler": "tensors"}


def _temporary_folder(name):
    folder = tempfile.mkdtemp(prefix=f"harness-jax-{name}-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(jax_cache.FOLDER)
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
os.environ["PYTHONWARNINGS"] = jax_cache.IGNORE_INCOMPLETE
# Tiny models spend their time compiling, so XLA takes its quickest way.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_parallel_codegen_split_count=1 "
    "--xla_llvm_enable_alias_scope_metadata=false --xla_llvm_enable_noalias_metadata=false"
)
if importlib.metadata.version("jaxlib").startswith("0.10."):  # A later XLA aborts on this flag.
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Idle ones spin.
os.environ["HARNESS_JAX_INDEX_FOLDER"] = _temporary_folder("indexes")

log_to_stderr()  # Tests read the log as a user sees it, with `capsys`,
logging.getLogger("harness_jax").propagate = True  # or with `caplog`.


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", jax_cache.IGNORE_INCOMPLETE)
    if not hasattr(config, "workerinput"):
        jax_cache.prune(jax_cache.FOLDER)


def pytest_collection_modifyitems(config, items):
    """Keeps each group, and each other file, on one worker. The longest start first."""
    if not hasattr(config, "workerinput"):
        return
    items.sort(key=lambda item: (_folder(item) not in GROUPS, item.path.parent != TESTS))
    for item in items:
        file = item.path.relative_to(TESTS).with_suffix("").as_posix()
        item.add_marker(pytest.mark.xdist_group(GROUPS.get(_folder(item), file)))


def _folder(item):
    return item.path.relative_to(TESTS).parts[0]


def pytest_collection_finish():
    """Spares the garbage collector the imported modules, and most passes over traced programs."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True, scope="module")
def _tidy_after_each_file():
    """Keeps what a file leaves behind from slowing, or crashing, the files after it.

    Each compiled program takes memory maps. Linux allows 65,530, and XLA crashes when they run out.
    Traced programs are millions of objects, so the collector looks at each file's only once.
    """
    yield
    maps = Path("/proc/self/maps")
    if "jax" in sys.modules and maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        sys.modules["jax"].clear_caches()
        gc.unfreeze()
    gc.collect()
    gc.freeze()


@pytest.fixture
def real_sandbox():
    """A test that asks for this has its trials forked and confined."""


@pytest.fixture
def unforked(request, monkeypatch):
    """Runs harnesses in this process, unless the test also asks for `real_sandbox`."""
    if "real_sandbox" not in request.fixturenames:
        no_forks(monkeypatch)
