"""LoRA adapters: fresh ones, and the way between the mesh and PEFT's per-layer names."""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax.sharding import Mesh

from harness_jax.errors import InputError
from harness_jax.models.config import FLAT, NESTED, ModelConfig
from harness_jax.models.decoder import Adapter
from harness_jax.models.layout import Slot, nest, sharding, unstacked, weight_slots

Tensors = Mapping[str, np.ndarray]
"""An adapter on the host, under PEFT's names, with its multiplier already in `lora_B`."""

_PEFT_NAME = "base_model.model.{}.{}.weight"


def lora_slots(config: ModelConfig, rank: int) -> dict[str, Slot]:
    """Both factors of every projection, each sharded like its side of the base weight.

    Both have the rank first, so B is the transpose of PEFT's. Its gradient then transposes only
    what is as narrow as the rank, and a TPU does not pad the rank to 128.
    """
    slots = {}
    for path, slot in weight_slots(config).items():
        if "_proj" in path and path.endswith(".weight"):
            name = path.removesuffix(".weight")
            (layers, outputs, inputs), (_, output_axis, input_axis) = slot.shape, slot.axes
            slots[f"{name}.lora_A"] = Slot((layers, rank, inputs), (None, None, input_axis))
            slots[f"{name}.lora_B"] = Slot((layers, rank, outputs), (None, None, output_axis))
    return slots


def fresh_tensors(config: ModelConfig, rank: int, seed: int) -> Tensors:
    """An adapter that changes nothing yet: as in PEFT, A is uniform and B is zero."""
    rng = np.random.default_rng(seed)
    tensors: dict[str, np.ndarray] = {}
    for path, slot in lora_slots(config, rank).items():
        bound = slot.shape[-1] ** -0.5 if path.endswith("lora_A") else 0
        stack = _turned(path, rng.uniform(-bound, bound, slot.shape)).astype(np.float32, order="C")
        tensors.update(zip(_peft_names(path, config), stack, strict=True))
    return tensors


def check_fits(tensors: Tensors, config: ModelConfig) -> None:
    shapes = {
        name: slot.shape[1:]
        for path, slot in lora_slots(config, stored_rank(tensors)).items()
        for name in _peft_names(path, config)
    }
    tensors = in_layout(tensors, config)
    for name, value in tensors.items():
        if value.ndim != 2 or shapes.get(name) != _turned(name, value).shape:
            raise InputError(
                f"The adapter's tensor {name} of shape {value.shape} has no place in its base "
                "model. Use a LoRA of one rank on this model's attention and MLP projections."
            )
        for factor in "lora_A", "lora_B":
            if (pair := f"{name.rsplit('.', 2)[0]}.{factor}.weight") not in tensors:
                raise InputError(f"The adapter lacks the tensor {pair}. Save it again.")


def to_mesh(tensors: Tensors, config: ModelConfig, mesh: Mesh) -> Adapter:
    """Stacks the layers. Projections that `tensors` leaves out get a fresh pair of factors."""
    check_fits(tensors, config)
    tensors, rank = in_layout(tensors, config), stored_rank(tensors)
    slots, stacked = lora_slots(config, rank), {}
    if len(tensors) < len(slots) * config.periods:
        tensors = {**fresh_tensors(config, rank, seed=0), **tensors}
    for path, slot in slots.items():
        stack = np.stack([tensors[name] for name in _peft_names(path, config)]).astype(np.float32)
        stacked[path] = jax.device_put(_turned(path, stack), sharding(mesh, config, slot.axes))
    return Adapter(nest(stacked)["layers"], config.prefix)


def to_host(adapter: Adapter) -> Tensors:
    tensors = {}
    for path, stack in traverse_util.flatten_dict({"layers": adapter.layers}, sep=".").items():
        names = unstacked(path, len(stack), period=len(adapter.layers))
        for name, value in zip(names, _turned(path, np.asarray(stack)).copy(), strict=True):
            tensors[_PEFT_NAME.format(adapter.prefix, name)] = value
    return tensors


def stored_rank(tensors: Tensors) -> int:
    name, factor = next(iter(tensors.items()))
    return factor.shape[-1 if ".lora_B." in name else 0]


def rank_of(adapter: Adapter) -> int:
    return adapter.layers["0"]["mlp"]["up_proj"]["lora_A"].shape[1]


@jax.jit
def side_by_side(adapters: Sequence[Adapter]) -> Adapter:
    """One adapter whose rank is the sum of theirs. A gate then picks each row's own."""
    return jax.tree.map(lambda *factors: jnp.concatenate(factors, axis=1), *adapters)


def _turned(name: str, factor: np.ndarray) -> np.ndarray:
    """From PEFT's layout to ours, or back."""
    return factor.mT if ".lora_B" in name else factor


def _peft_names(path: str, config: ModelConfig) -> list[str]:
    names = unstacked(path, config.periods, len(config.period))
    return [_PEFT_NAME.format(config.prefix, name) for name in names]


def in_layout(tensors: Tensors, config: ModelConfig) -> Tensors:
    """Gives an adapter that was saved on a checkpoint's other layout the names of this one."""
    other = FLAT if config.prefix == NESTED else NESTED
    theirs, ours = (f"base_model.model.{prefix}.layers." for prefix in (other, config.prefix))
    if not all(name.startswith(theirs) for name in tensors):
        return tensors
    return {ours + name.removeprefix(theirs): value for name, value in tensors.items()}
