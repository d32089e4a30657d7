"""What a task may need and the sandbox cannot give: an image, a network, several containers."""

import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness_jax.errors import InputError
from harness_jax.sandbox.shell import VARIABLES
from harness_jax.sandbox.tree import Tree

_PLAIN_IMAGE = re.compile(
    r"(docker\.io/)?(library/)?(ubuntu|debian|alpine|busybox|bash|python|buildpack-deps)([:@]\S+)?"
)
_DOWNLOAD = re.compile(
    r"(?:^|[;&|(]|\bsudo |\bthen |\bdo )\s*"
    r"((?:apt|apt-get|apk|yum|dnf|npm|conda|(?:python3? -m |uv )?pip3?)"
    r"(?: +-\S+)* +(?:install|update|add)|uvx|uv (?:add|sync)|(?:curl|wget|git clone)(?= .*://))\b"
)
_NEEDS = {
    "gpus": "a GPU",
    "allowed_hosts": "a network",
    "mcp_servers": "servers beside the shell",
    "healthcheck": "a running service",
}


class NeedsContainerError(InputError):
    """The task may be sound, but only a container can run it."""

    @classmethod
    def at(cls, place: object, need: str) -> "NeedsContainerError":
        return cls(
            f"{place} needs {need}. Here a task is its files and this machine's programs, with no "
            "image and no network. Rewrite it to need no more, or run it with Harbor."
        )


def is_plain(image: str) -> bool:
    """Whether it is a bare system, for which this machine's programs can stand in."""
    if not (found := _PLAIN_IMAGE.fullmatch(image)):
        return False
    return found[3] != "python" or bool(shutil.which("python3", path=VARIABLES["PATH"]))


def check_layout(folder: Path) -> None:
    if (folder / "task.yaml").exists() and not (folder / "task.toml").exists():
        raise NeedsContainerError(
            f"{folder} is in Terminal-Bench 1's layout (task.yaml), which needs a container. "
            "Convert it to Harbor's: task.toml, instruction.md, environment/ and tests/test.sh."
        )
    for path in sorted(folder.glob("*/*compose.y*ml")):
        if path.parent.name == "environment" and path.stem in ("docker-compose", "compose"):
            raise NeedsContainerError.at(path, "Docker Compose")
    if (path := folder / "environment" / ".dockerignore").exists():
        raise NeedsContainerError.at(path, "Docker, to leave files out")


def check_config(path: Path, text: str, tables: Mapping[str, Mapping[str, Any]]) -> None:
    """`tables` has the top level under the empty name."""

    def refuse(key: str, need: str) -> NeedsContainerError:
        found = re.search(rf"^[ \t\[]*(\w+\.)*{key}\b", text, re.MULTILINE)
        line = found and text.count("\n", 0, found.start()) + 1
        return NeedsContainerError.at(f"{path}, line {line}: `{key}`" if line else path, need)

    environment, verifier = tables["environment"], tables["verifier"]
    if tables[""].get("steps"):
        raise refuse("steps", "Harbor's multi-step runner")
    if (image := environment.get("docker_image")) and not is_plain(str(image)):
        raise refuse("docker_image", f"the image {image}")
    if environment.get("os", "linux") != "linux":
        raise refuse("os", "another system than Linux")
    if verifier.get("environment_mode") == "separate" or verifier.get("environment"):
        key = "environment_mode" if "environment_mode" in verifier else "verifier.environment"
        raise refuse(key, "an image for the verifier")
    for key, need in _NEEDS.items():
        if any(tables[name].get(key) for name in ("environment", "agent", "verifier")):
            raise refuse(key, need)


def check_scripts(folder: Path, files: Tree) -> None:
    """Harbor gives every task a network unless told not to, so only its scripts show the need."""
    for name, file in files.items():
        lines = file.content.decode(errors="replace").split("\n") if name.endswith(".sh") else []
        for number, line in enumerate(lines, 1):
            if found := _DOWNLOAD.search(line.partition("#")[0]):
                place = f"{folder}{name}, line {number}: `{found[1]}`"
                raise NeedsContainerError.at(place, "a network")
