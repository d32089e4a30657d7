import importlib.util
import json
import os
import subprocess
import sys
from dataclasses import replace

import jax
import pytest

from harness_jax import plan as workload
from harness_jax.commands import plan as planning
from harness_jax.errors import InputError
from harness_jax.settings.load import read_settings
from tests.models.loaded import FOLDER

FIELDS = {"method": "sft", "proposer": str(FOLDER), "sft.max_tokens": 17}


@pytest.mark.parametrize(
    ("name", "hosts", "chips"),
    [
        ("v5e:1x1", 1, 1),
        ("v6e:2x4", 1, 8),
        ("v5e:4x4", 4, 4),
        ("v5p:2x2x1", 1, 4),
        ("v5p:4x4x4", 16, 4),
    ],
)
def test_a_topology_is_so_many_hosts(name, hosts, chips):
    found = workload.parse_topology(name)
    assert (found.hosts, found.host_chips) == (hosts, chips)


@pytest.mark.parametrize("name", ["", "v5e-16", "v4:2x2x1", "v5p:4x4", "v5e:3x3", "v5e:0x4"])
def test_other_topologies_are_refused(name):
    with pytest.raises(InputError, match="such as v5e:4x4"):
        workload.parse_topology(name)


def test_without_libtpu_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "libtpu", None)
    with pytest.raises(InputError, match=r"harness-jax\[tpu\]"):
        planning.plan(read_settings("gym_sft", {}), "v5e:4x4")


def test_a_run_that_is_still_to_come_is_an_adapter_on_the_solvers_base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for solver in "Qwen/Qwen3.5-4B", "Qwen/Qwen3.5-4B@http://localhost:8000/v1":
        models, (note,) = planning.find_shapes(read_settings("gym_multistep", {"solver": solver}))
        assert (models["proposer"].base, models["proposer"].rank) == ("Qwen/Qwen3.5-4B", 32)
        assert ("solver" in models) == ("@" not in solver)
        assert "no run runs/gym_single_step#10 yet" in note
    with pytest.raises(InputError, match="--proposer"):
        planning.find_shapes(read_settings("gym_multistep", {"solver": ""}))


@pytest.mark.slow
def test_a_plan_that_does_not_fit_is_still_a_plan(monkeypatch):
    monkeypatch.setattr(planning, "host_devices", lambda _: jax.devices())
    settings = read_settings(None, FIELDS)
    roomy = planning.plan(settings, "v5e:4x4")
    assert roomy.json["fits"] and roomy.json["mesh"] == {"data": 1, "model": 4}
    assert all(step["collectives"] for step in roomy.json["steps"])
    assert "devices.model=4" in roomy.text
    small = replace(workload.CHIPS["v5e"], capacity=roomy.json["peak_bytes_per_chip"] - 1)
    monkeypatch.setitem(workload.CHIPS, "v5e", small)
    monkeypatch.setattr(planning, "plan_memory", lambda _: roomy.budget)  # Compiled once.
    assert planning.plan(settings, "v5e:4x4").text.startswith("Does not fit")


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="The extra `tpu` is absent.")
def test_it_compiles_for_a_tpu_that_is_not_there():
    flags = [f"--config.{name}={value}" for name, value in FIELDS.items()]
    command = [sys.executable, "-m", "harness_jax", "plan", "--topology=v5e:4x4", "--json", *flags]
    environment = {**os.environ, "JAX_DISABLE_MOST_OPTIMIZATIONS": "0"}
    plan = json.loads(subprocess.check_output(command, env=environment))
    assert plan["fits"] and 0 < plan["peak_bytes_per_chip"] < plan["capacity_bytes_per_chip"]
