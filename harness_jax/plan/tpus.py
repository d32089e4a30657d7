"""The TPUs that can be planned for, and devices of theirs that can compile but not run."""

import functools
import importlib.util
import math
import os
import re
from dataclasses import dataclass
from typing import Any

import jax
from jax.experimental import topologies

from harness_jax.errors import InputError, UnavailableError

GIB = 2**30


@dataclass(frozen=True)
class Chip:
    """Rates are the peaks of Cloud TPU's documentation, for one chip and one second."""

    name: str
    capacity: int  # The bytes of HBM that programs may use.
    flops: float  # In bfloat16.
    bandwidth: float  # Bytes from HBM.
    link: float  # Bytes over one link to a neighbour, both directions together.
    axes: int  # Of a topology.


CHIPS = {
    "v5e": Chip("v5e", int(15.75 * GIB), 197e12, 819e9, 400e9 / 4, axes=2),
    "v6e": Chip("v6e", int(31.25 * GIB), 918e12, 1638e9, 800e9 / 4, axes=2),
    "v5p": Chip("v5p", 95 * GIB, 459e12, 2765e9, 1200e9 / 6, axes=3),
}


@dataclass(frozen=True)
class Topology:
    chip: Chip
    hosts: int
    host_chips: int


def parse_topology(text: str) -> Topology:
    """A host has four chips, but for a v5e or v6e slice of up to eight, which is one host."""
    match = re.fullmatch(r"(\w+):([1-9]\d{0,2}(?:x[1-9]\d{0,2})+)", text)
    if match and (chip := CHIPS.get(match[1])):
        sides = [int(side) for side in match[2].split("x")]
        chips = math.prod(sides)
        if len(sides) == chip.axes == 2 and sorted(sides) in ([1, 1], [2, 2], [2, 4]):
            return Topology(chip, 1, chips)
        if len(sides) == chip.axes and sides[0] % 2 == sides[1] % 2 == 0:
            return Topology(chip, chips // 4, 4)
    raise InputError(
        f"{text!r} is no topology of a {', '.join(CHIPS)} slice. "
        "Give one such as v5e:4x4, v6e:2x4 or v5p:2x2x4."
    )


def host_devices(topology: Topology) -> list[Any]:
    """One host's chips, since every host runs the same programs. Call it before JAX computes."""
    if not importlib.util.find_spec("libtpu"):
        raise InputError(
            "`plan` needs the TPU compiler, which runs on Linux for x86-64 without a TPU. "
            "Install it with: pip install 'harness-jax[tpu]', or '.[tpu]' in a checkout."
        )
    # Without these, libtpu asks the cloud's metadata address what machine this is.
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"
    os.environ["TPU_ACCELERATOR_TYPE"] = "v5litepod-16"  # The name below takes precedence.
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)  # Nothing here could load an entry.
    sides = ("2x4" if topology.host_chips == 8 else "2x2") + "x1" * (topology.chip.axes - 2)
    return _described(f"{topology.chip.name}:{sides}")[: topology.host_chips]


@functools.cache  # Programs are compiled anew for new devices.
def _described(name: str) -> list[Any]:
    try:
        return topologies.get_topology_desc(name, "tpu").devices
    except jax.errors.JaxRuntimeError as error:
        raise UnavailableError(
            f"libtpu did not start: {error}\nIt serves one process on a machine at a time, so "
            "first let any other `plan` or TPU job end."
        ) from None
