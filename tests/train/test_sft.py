import json

import pytest

from harness_jax.errors import InputError
from harness_jax.models.tokenizer import Tokenizer
from harness_jax.settings import Settings
from harness_jax.train.sft import read_examples, teacher_turn
from tests import tiny
from tests.commands import harness_jax, journal, result_of
from tests.models.loaded import FOLDER
from tests.train import small

pytestmark = pytest.mark.slow


def greedy(model, files):
    *prompt, _ = json.loads((files / "examples.jsonl").read_text())["messages"]
    ids = []
    for message in prompt:
        text = f"{message['role']}\n{small.shown(message['content'])}"
        ids += [tiny.IM_START, *text.encode(), tiny.IM_END, 10]
    ids = ",".join(map(str, [*ids, tiny.IM_START, *b"assistant\n"]))
    flags = [f"--model={model}", f"--prompt_ids={ids}", "--temperature=0", "--max_tokens=12"]
    return result_of("sample", *flags)


def read_turns(path):
    examples = read_examples(Tokenizer(FOLDER), 100, Settings(examples=str(path)))
    return [each.turn for each in examples]


def test_the_trained_proposer_writes_the_teachers_reply_and_ends_its_turn(sft_run, files):
    reply = greedy(sft_run, files)
    assert reply["token_ids"] == [*b"NO CHANGE", tiny.IM_END]
    assert greedy(sft_run / "adapter", files) == reply


def test_a_steps_loss_is_the_likelihood_under_the_checkpoint_before_it(sft_run, files):
    reply = greedy(f"{sft_run}#24", files)
    assert reply["text"] == "NO CHANGE"
    loss = journal(sft_run, "update")[24]["metrics"]["loss"]
    assert loss == pytest.approx(-sum(reply["logprobs"]) / 10, abs=1e-4)


def test_step_zero_is_the_base_model_and_a_dropped_step_is_named(sft_run, files):
    assert greedy(f"{sft_run}#0", files)["token_ids"] == greedy(files / "model", files)["token_ids"]
    refused = harness_jax("sample", f"--model={sft_run}#7", "--prompt=a")
    assert refused.status == 2 and "0, 10, 20, 24, 25" in refused.stderr


def test_a_finished_run_is_not_trained_again(sft_command, sft_run):
    last = journal(sft_run, "update")[-1]
    assert result_of(*sft_command, f"--workdir={sft_run}") == {
        "steps": 25,
        "metrics": last["metrics"],
    }
    assert len(journal(sft_run, "update")) == 25


GOOD = json.dumps({"messages": [{"role": r, "content": "é"} for r in ("user", "assistant")]})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_examples_are_read_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "e.jsonl").write_bytes(f"{GOOD}\r\n\r\n{GOOD}".encode(encoding))
    turns = read_turns(tmp_path / "e.jsonl")
    assert [turn.token_ids for turn in turns] == [(0xC3, 0xA9, tiny.IM_END)] * 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (GOOD[:-5], "line 2: .*not JSON"),
        (GOOD.replace("user", "human"), "line 2: a message lacks"),
        (GOOD.replace("assistant", "user"), "line 2: it has no `messages`"),
        (GOOD.replace("content", "text"), "line 2: a message lacks"),
        (GOOD.replace("\\u00e9", "a" * 60), "line 2: 140 tokens do not fit"),
    ],
)
def test_a_bad_example_is_named_by_its_line(tmp_path, line, cause):
    (tmp_path / "e.jsonl").write_text(f"{GOOD}\n{line}\n")
    with pytest.raises(InputError, match=cause):
        read_turns(tmp_path / "e.jsonl")


@pytest.mark.parametrize(
    ("opening", "thinking", "learnt"),
    [
        ("", True, "<think>\nHm.\n</think>\n\nYes."),
        ("<think>\\n", True, "Hm.\n</think>\n\nYes."),
        ("<think>\\n\\n</think>\\n\\n", False, "Yes."),
    ],
)
def test_a_teachers_reasoning_is_learnt_as_the_template_would_have_it_sampled(
    tmp_path, opening, thinking, learnt
):
    tiny.write_tokenizer(tmp_path, f"{tiny.CHATML}{{{{ '{opening}' }}}}")
    tokenizer, messages = Tokenizer(tmp_path), json.loads(GOOD)["messages"]
    messages[-1]["content"] = "Yes."
    turn = teacher_turn(messages, tokenizer, thinking, reasoning="Hm.")
    assert turn.token_ids == (*tokenizer.encode(learnt), tiny.IM_END)
