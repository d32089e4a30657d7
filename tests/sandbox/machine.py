"""Plays a kind of host, and runs code in a sandbox there. `play` starts this file as a program."""

import asyncio
import contextlib
import dataclasses
import errno
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from harness_jax.errors import InputError
from harness_jax.sandbox import pool, shell
from harness_jax.sandbox.limits import Limits, ShellLimits

NO_LANDLOCK = {"landlock_create_ruleset": errno.ENOSYS}
DOCKER = dict.fromkeys(("unshare", "mount", "umount2", "pivot_root", "setns"), errno.EPERM)
AS_USER = ("unshare", "--user", "--map-user=1000", "--map-group=1000")


@dataclass(frozen=True)
class Host:
    """How a host differs from this one."""

    lacks: dict[str, int] = field(default_factory=dict)  # System calls, and how each fails.
    patch: str = ""  # Python that the command and the sandbox's own processes run first.
    prefix: tuple[str, ...] = ()  # A command to run under.


def after(command):
    """A prefix that first runs a shell command, in a mount namespace of its own."""
    unshare = ("unshare", "-m" if os.geteuid() == 0 else "-rm")
    return (*unshare, "sh", "-c", f'{command} && exec "$@"', "sh")


def works(*command):
    return shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0


def has_landlock():
    import landlockpy  # Only Linux has it.

    with contextlib.suppress(OSError):
        return landlockpy.supported()


def play(host, acts=None, *, stdlib=None, cwd=None, **options):
    """The result of each act, which is code and its limits. With no acts, it opens a shell.

    A result's value is the code's variable `result`.
    The key "said" holds what was logged, or the refusal, and "guards" those that were in force.
    """
    order = dataclasses.asdict(host) | {"acts": acts, "stdlib": stdlib, "options": options}
    done = subprocess.run(
        [*host.prefix, sys.executable, "-P", __file__],
        input=json.dumps(order),
        env=os.environ | {"API_KEY": "secret", "PYTHONPATH": str(Path(pool.__file__).parents[2])},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout) | {"said": done.stderr}


async def _run(acts, options):
    if acts is None:
        async with shell.open_shell(ShellLimits()) as opened:
            return {"output": (await opened.run("echo ran", 20)).output}
    preload = options.pop("preload", ())
    if options.pop("unguarded", False):
        pool._chosen[False] = ()
    async with pool.Sandbox(**options) as sandbox:
        results = {"guards": await sandbox._guards()}
        for name, (code, limits) in acts.items():
            job = "exec(code, names) or names.get('result')", {"code": code, "names": {}}
            call = sandbox.call("builtins:eval", *job, limits=Limits(**limits), preload=preload)
            results[name] = dataclasses.asdict(await call)
        return results


def _main():
    import pyseccomp  # Only Linux has it.

    order = json.load(sys.stdin)
    if order["stdlib"]:  # The warm interpreter takes what is on its path for the standard library.
        pool._ENVIRONMENT["PYTHONPATH"] = order["stdlib"]
    for module in (pool, shell):
        module._BOOT = module._BOOT.replace("from harness", f"{order['patch']}\nfrom harness")
    exec(order["patch"], {"sys": sys})
    if order["lacks"]:
        kernel = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
        for call, number in order["lacks"].items():
            kernel.add_rule(pyseccomp.ERRNO(number), call)
        kernel.load()
    try:
        print(json.dumps(asyncio.run(_run(order["acts"], order["options"]))))
    except InputError as error:
        print(json.dumps({"refused": True}))
        print(error, file=sys.stderr)


if __name__ == "__main__":
    _main()
