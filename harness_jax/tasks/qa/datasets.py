"""Where the three data sets differ, by their prefix in a task's name."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dataset:
    prefix: str
    title: str
    squad_f1: bool = False  # Yes and no are words like any other, and two empty answers agree.


HOTPOTQA = Dataset("hotpotqa", "HotpotQA")
MUSIQUE = Dataset("musique", "MuSiQue", squad_f1=True)
TWO_WIKI = Dataset("2wiki", "2WikiMultihopQA")

DATASETS = {dataset.prefix: dataset for dataset in (HOTPOTQA, MUSIQUE, TWO_WIKI)}
