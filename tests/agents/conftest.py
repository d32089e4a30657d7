from tests.harness.conftest import run, sandbox

__all__ = ["run", "sandbox"]
