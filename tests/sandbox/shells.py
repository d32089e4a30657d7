"""Whether this machine can confine a shell. Tests that need one skip with the refusal's words."""

import asyncio

import pytest

from harness_jax.errors import InputError
from harness_jax.sandbox.limits import ShellLimits
from harness_jax.sandbox.shell import open_shell


async def _refusal():
    try:
        async with open_shell(ShellLimits()):
            return ""
    except InputError as error:
        return str(error)


_REFUSAL = asyncio.run(_refusal())
needs_shell = pytest.mark.skipif(bool(_REFUSAL), reason=_REFUSAL)
