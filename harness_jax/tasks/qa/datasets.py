"""Where the three data sets differ, by their prefix in a task's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dataset:
    prefix: str
    title: str
    full_size: int  # A file with fewer questions scales its parts down.
    squad_f1: bool = False  # Yes and no are words like any other, and two empty answers agree.


HOTPOTQA = Dataset("hotpotqa", "HotpotQA", full_size=2800)
MUSIQUE = Dataset("musique", "MuSiQue", full_size=1000, squad_f1=True)
TWO_WIKI = Dataset("2wiki", "2WikiMultihopQA", full_size=1000)

DATASETS = {dataset.prefix: dataset for dataset in (HOTPOTQA, MUSIQUE, TWO_WIKI)}
