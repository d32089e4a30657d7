"""Counting and removing what an untrusted process left in its folder."""

import os
import subprocess
from pathlib import Path


def holds_more_than(folder: Path, entries: int) -> bool:
    unread = [str(folder)]
    while unread:
        try:
            with os.scandir(unread.pop()) as listing:
                for entry in listing:
                    entries -= 1
                    if entries < 0:
                        return True
                    if entry.is_dir(follow_symlinks=False):
                        unread.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue  # The process is still at work.
        except OSError:
            return True  # Nested too deeply to be counted.
    return False


def remove(folder: Path) -> None:
    try:
        folder.rmdir()
    except FileNotFoundError:
        pass
    except OSError:  # `shutil.rmtree` overflows the stack on a deep tree.
        subprocess.run(["rm", "-rf", "--", folder], stderr=subprocess.DEVNULL, check=False)
