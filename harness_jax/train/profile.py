"""`jax.profiler` traces, kept in the run folder for XProf, TensorBoard or Perfetto."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jax

from harness_jax.runs.folder import RunFolder
from harness_jax.runs.storage import write_whole


@contextlib.contextmanager
def traced(folder: RunFolder) -> Iterator[None]:
    """Each host traces its own devices. The files are copied, since the run may be in a bucket."""
    options = jax.profiler.ProfileOptions()
    options.python_tracer_level = 0  # An update makes many millions of Python calls.
    with tempfile.TemporaryDirectory() as scratch:
        with jax.profiler.trace(scratch, profiler_options=options):
            yield
        kept = folder.path / "profile" / f"host{folder.hosts.rank}"
        for file in filter(Path.is_file, Path(scratch).rglob("*")):
            write_whole(kept / file.relative_to(scratch), file.read_bytes())
