"""The mesh, the weights' precision and the compilation cache."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh

from harness_jax.errors import InputError


def make_mesh(data: int = 1, model: int = 1, devices: Sequence[Any] = ()) -> Mesh:
    """A `data` x `model` mesh over the first devices of a host, by default this one."""
    devices = devices or jax.local_devices()
    if data * model > len(devices):
        raise InputError(
            f"A {data} x {model} mesh needs {data * model} devices, and this host has "
            f"{len(devices)}. Lower devices.data or devices.model."
        )
    return jax.make_mesh(
        (data, model), ("data", "model"), (AxisType.Auto,) * 2, devices=devices[: data * model]
    )


def weight_dtype(name: str, platform: str = "") -> jnp.dtype:
    """The type that `name` stands for. "auto" avoids bfloat16 on CPU, where it is slower."""
    if name == "auto":
        name = "float32" if (platform or jax.default_backend()) == "cpu" else "bfloat16"
    return jnp.dtype(name)


def keep_compilations() -> None:
    """Keeps compiled programs on disk, unless JAX_COMPILATION_CACHE_DIR already says where."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(home / "harness-jax" / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
