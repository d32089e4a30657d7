"""Queues a TPU slice, runs a command on all of its hosts, or deletes it.

python -m experiments.launch.tpu_vm create --name=paper --zone=ZONE --type=v6e-16 --spot
python -m experiments.launch.tpu_vm run --name=paper --zone=ZONE -- harness-jax train ...
python -m experiments.launch.tpu_vm delete --name=paper --zone=ZONE
"""

import argparse
import shlex

from experiments.launch.common import make_parser, on_every_host, parse, submit

_RUNTIMES = {"v5litepod": "v2-alpha-tpuv5-lite", "v5p": "v2-alpha-tpuv5", "v6e": "v2-alpha-tpuv6e"}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("action", choices=("create", "run", "delete"))
    parser.add_argument("--zone", required=True)
    parser.add_argument("--project", help="Default: gcloud's own.")
    parser.add_argument("--type", default="v6e-16", help="create: the accelerator type.")
    parser.add_argument("--runtime", help="create: the VM image. Default: that of the type.")
    parser.add_argument("--spot", action="store_true", help="create: may be pre-empted.")
    parser.add_argument("--folder", default="harness-jax", help="run: each host's checkout.")
    flags, command = parse(parser)

    if flags.action == "create":
        if not (runtime := flags.runtime or _RUNTIMES.get(flags.type.partition("-")[0])):
            parser.error(f"No image is known for {flags.type}. Give --runtime.")
        words = ["queued-resources", "create", flags.name, f"--node-id={flags.name}"]
        words += [f"--accelerator-type={flags.type}", f"--runtime-version={runtime}"]
        words += ["--spot"] if flags.spot else []
    elif flags.action == "run":
        script = _in_the_background(on_every_host(command, "tpu"), flags)
        words = ["tpu-vm", "ssh", flags.name, "--worker=all", f"--command={script}"]
    else:
        words = ["queued-resources", "delete", flags.name, "--force"]
    words += [f"--zone={flags.zone}", *([f"--project={flags.project}"] if flags.project else [])]
    submit(["gcloud", "compute", "tpus", *words], flags.dry_run)


def _in_the_background(command: list[str], flags: argparse.Namespace) -> str:
    """The run outlives the connection, and logs to NAME.log in the checkout."""
    start = f'PATH="$PWD/.venv/bin:$PATH" nohup {shlex.join(command)}'
    return f"cd -- {shlex.quote(flags.folder)} && ({start} >> {flags.name}.log 2>&1 < /dev/null &)"


if __name__ == "__main__":
    main()
