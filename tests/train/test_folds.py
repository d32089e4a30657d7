import json
import shutil

import pytest

from harness_jax.learner.update import Learner
from tests.commands import harness_jax, journal, result_of, write_jsonl

pytestmark = pytest.mark.slow


def example(task, prompt, reply):
    messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    return {"task": task, "messages": messages}


@pytest.fixture
def command(files, tmp_path):
    """Three families of two examples. A family's replies all repeat its letter."""
    rows = [example(f"gym:{x}?size={n}", f"{n}", x * 5) for x in "abc" for n in range(2)]
    fields = (
        *("method=sft", f"proposer={files / 'model'}", "lora_rank=4", "contexts=2", "steps=100"),
        f"examples={write_jsonl(tmp_path / 'examples.jsonl', rows)}",
        *("sft.share_prompts=false", "sft.epochs=2", "learner.learning_rate=0.01"),
        "learner.micro_batch_tokens=16",
    )
    return ["train", f"--workdir={tmp_path / 'run'}", *(f"--config.{field}" for field in fields)]


def test_the_epoch_count_is_the_median_best_of_family_disjoint_folds(
    command, tmp_path, monkeypatch
):
    losses = iter([3, 2, 1, 2, *[2, 1, 2, 3], *[3, 3, 2, 1]])  # Best at 1.5, 1 and 2 epochs.
    trained, batches, folds, tally = set(), [], [], Learner.accumulate

    def letters(groups):
        return {chr(target.turn.token_ids[0]) for group in groups for target in group}

    def watch(self, adapter, groups, before):
        trained.update(letters(groups))
        batches.append(groups)
        return tally(self, adapter, groups, before)

    def validate(self, adapter, groups):
        folds.append((frozenset(trained), frozenset(letters(groups))))
        if len(folds) % 4 == 0:
            trained.clear()
        return next(losses)

    monkeypatch.setattr(Learner, "accumulate", watch)
    monkeypatch.setattr(Learner, "mean_nll", validate)
    assert result_of(*command, "--config.sft.folds=3")["steps"] == 4  # 1.5 epochs of 3, to even.
    assert journal(tmp_path / "run", "epochs") == [{"best": [1.5, 1, 2], "chosen": 1.5}]
    assert all(seen | unseen == set("abc") and not seen & unseen for seen, unseen in folds[3::4])
    assert sorted(letter for _, unseen in folds[3::4] for letter in unseen) == ["a", "b", "c"]
    assert trained == set("abc")

    # Cut off after the last fold's last check, it repeats no fold's update and no check.
    for segment in sorted((tmp_path / "run" / "journal" / "host0").iterdir())[1:]:
        segment.unlink()
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    batches.clear()
    refused = harness_jax(*command, "--config.sft.folds=3", "--config.learner.learning_rate=1")
    assert refused.status == 2 and "learning_rate was 0.01" in refused.stderr
    result_of(*command, "--config.sft.folds=3")
    assert len(batches) == 4 and journal(tmp_path / "run", "epochs")[0]["chosen"] == 1.5


def test_without_folds_it_trains_for_the_epochs_and_keeps_the_chosen_steps(command, tmp_path):
    assert result_of(*command, "--config.keep_steps=1,3")["metrics"]["epoch"] == 2
    kept = sorted(int(path.name) for path in (tmp_path / "run" / "checkpoints").iterdir())
    assert kept == [0, 1, 3, 5, 6]


@pytest.mark.parametrize("folds", [1, 4])
def test_folds_need_that_many_families(command, folds):
    refused = harness_jax(*command, f"--config.sft.folds={folds}")
    assert refused.status == 2 and "3 families" in refused.stderr


def test_examples_over_the_limit_are_skipped_aloud(command, tmp_path):
    with (tmp_path / "examples.jsonl").open("a") as file:
        file.write(json.dumps(example("gym:a", "long", "a" * 99)))
    finished = harness_jax(*command, "--config.sft.max_tokens=99", "--config.steps=1", "--json")
    assert "Skipped 1 examples" in finished.stderr
    assert finished.json["metrics"]["epoch"] == pytest.approx(2 / 6)
