"""A small task in Harbor's layout, of which a test replaces some files."""

DOUBLING = {
    "instruction.md": "Write twice the number in /app/in.txt to /app/out.txt.\n",
    "task.toml": 'version = "1.0"\n',
    "environment/Dockerfile": "FROM ubuntu:24.04\nWORKDIR /app\nCOPY in.txt .\n",
    "environment/in.txt": "21\n",
    "tests/expected.txt": "42\n",
    "tests/test.sh": "#!/bin/bash\n"
    "if cmp -s out.txt /tests/expected.txt; then echo 1; else echo 0; fi"
    " > /logs/verifier/reward.txt\n",
    "solution/solve.sh": "#!/bin/bash\necho $((2 * $(cat in.txt))) > out.txt\n",
}


def write(folder, files=None):
    """A file given as None is left out."""
    for name, content in (DOUBLING | (files or {})).items():
        if content is not None:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder
