"""Submits a command to Slurm: one task on each node, with all of that node's GPUs.

python -m experiments.launch.slurm --name=paper --nodes=4 --gpus=8 -- harness-jax train ...

sbatch reads other options from the environment: SBATCH_PARTITION, SBATCH_ACCOUNT, SBATCH_TIMELIMIT.
"""

import shlex

from experiments.launch.common import count, make_parser, on_every_host, parse, submit


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--nodes", type=count, required=True)
    parser.add_argument("--gpus", type=count, required=True, help="On each node.")
    flags, command = parse(parser)
    step = ["srun", "--kill-on-bad-exit=1", "--label", *on_every_host(command, "slurm")]
    words = [f"--job-name={flags.name}", f"--nodes={flags.nodes}", "--ntasks-per-node=1"]
    words += [f"--gpus-per-node={flags.gpus}", "--exclusive", "--mem=0"]  # Trials want the rest.
    words += ["--requeue", "--open-mode=append", f"--output={flags.name}-%j.log"]
    submit(["sbatch", *words, f"--wrap={shlex.join(step)}"], flags.dry_run)


if __name__ == "__main__":
    main()
