"""Each launcher's dry run goes through a real shell, where stand-ins record their arguments."""

import importlib
import json
import subprocess

import pytest

COMMAND = ["record", "train", '--description=it\'s $(touch x) `a` "b" ; $HOME\nEOF', "--", "é"]
STAND_INS = {
    "record": 'printf "%s\\0" record "$@" > partial; mv partial recorded',
    "gcloud": 'for word; do case $word in --command=*) sh -c "${word#*=}";; esac; done',
    "sbatch": 'for word; do case $word in --wrap=*) sh -c "${word#*=}";; esac; done',
    "srun": 'shift 2; "$@"',
    "kubectl": "cat",
}


@pytest.fixture
def dry_run(monkeypatch, capsys):
    def dry_run(launcher, *flags):
        monkeypatch.setattr("sys.argv", [launcher, "--dry_run", "--name=paper", *flags])
        importlib.import_module(f"experiments.launch.{launcher}").main()
        return capsys.readouterr().out

    return dry_run


def in_a_shell(script, folder):
    """Nothing but the stand-ins and four plain tools is on its path."""
    for name, body in STAND_INS.items():
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    subprocess.run("ln -s $(which sh mv cat nohup) .", shell=True, cwd=folder, check=True)
    # The pipe at descriptor 3 stays open until a command in the background has ended too.
    command, path = ["/bin/sh", "-c", f"exec 3>&1\n{script}"], {"PATH": str(folder)}
    return subprocess.check_output(command, cwd=folder, env=path, text=True)


def test_a_tpu_vm_gets_the_very_words_that_were_typed(dry_run, tmp_path):
    (checkout := tmp_path / "my $checkout").mkdir()
    script = dry_run("tpu_vm", "run", "--zone=z", f"--folder={checkout.name}", "--", *COMMAND)
    assert script.startswith("gcloud compute tpus tpu-vm ssh paper --worker=all ")
    in_a_shell(script, tmp_path)
    assert (checkout / "recorded").read_text().split("\0") == [*COMMAND, "--detect_hosts=tpu", ""]


def test_a_queued_resource_gets_the_image_of_its_type(dry_run):
    assert dry_run("tpu_vm", "create", "--zone=z", "--type=v5litepod-16", "--spot") == (
        "gcloud compute tpus queued-resources create paper --node-id=paper "
        "--accelerator-type=v5litepod-16 --runtime-version=v2-alpha-tpuv5-lite --spot --zone=z\n"
    )


def test_slurm_runs_one_task_on_each_node(dry_run, tmp_path):
    script = dry_run("slurm", "--nodes=4", "--gpus=8", "--", *COMMAND)
    assert "--nodes=4 --ntasks-per-node=1 --gpus-per-node=8" in script
    in_a_shell(script, tmp_path)
    assert (tmp_path / "recorded").read_text().split("\0") == [*COMMAND, "--detect_hosts=slurm", ""]


def test_gke_gets_a_pod_for_each_host_and_expands_nothing(dry_run, tmp_path):
    script = dry_run("gke", "--image=i", "--topology=4x8", "--", *COMMAND)
    service, job = json.loads(in_a_shell(script, tmp_path))["items"]
    pod = job["spec"]["template"]["spec"]
    assert job["spec"]["completions"] == job["spec"]["parallelism"] == 8
    assert pod["subdomain"] == service["metadata"]["name"]
    _, _, description, *rest = pod["containers"][0]["command"]
    assert description == '--description=it\'s $$(touch x) `a` "b" ; $$HOME\nEOF'
    assert rest == ["--", "é", "--detect_hosts=gke"]


@pytest.mark.parametrize(
    "flags",
    [
        ("slurm", "--nodes=1", "--gpus=1"),
        ("slurm", "--nodes=1", "--gpus=1", "--name=a;b", "--", "true"),
        ("gke", "--image=i", "--topology=3x3", "--", "true"),
        ("tpu_vm", "create", "--zone=z", "--type=v9-8"),
    ],
)
def test_wrong_input_is_refused(dry_run, flags):
    with pytest.raises(SystemExit, match="2"):
        dry_run(*flags)
