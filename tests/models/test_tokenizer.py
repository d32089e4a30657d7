import datetime
import json

import pytest
import tokenizers

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError, InputError
from harness_jax.models.tokenizer import Tokenizer, find_tokenizer
from harness_jax.sampler.local import LocalModel
from harness_jax.train.sft import teacher_turn
from tests import tiny
from tests.models.loaded import EXPECTED

# Like Qwen's, it drops the reasoning of finished turns, and closes the block when not thinking.
THINKING = """\
{% for message in messages %}
<|im_start|>{{ message.role }}
{{ message.content.split('</think>')[-1].lstrip() }}<|im_end|>
{% endfor %}
<|im_start|>assistant
{% if not enable_thinking %}
<think></think>
{% endif %}"""
# Like SmolLM3's, it asks for a thought only in the default system message, and obeys /no_think.
ASKING = """\
{% set system = messages[0].content if messages[0].role == 'system' else '' %}
{% set thinks = enable_thinking and '/no_think' not in system %}
{{ system or ('Reason in <think> tags.' if thinks else 'Help.') }}
{{ messages[-1].content }}
Reply:{{ '' if thinks else '<think></think>' }}"""
HELLO = [{"role": "user", "content": "hi"}]
OPENING = (tiny.IM_START, *b"user\nhi", tiny.IM_END, *b"\n", tiny.IM_START, *b"assistant\n")


@pytest.fixture
def make(tmp_path):
    def make(template=tiny.CHATML, **config):
        tiny.write_tokenizer(tmp_path, template, **config)
        return Tokenizer(tmp_path)

    return make


def test_a_prompt_starts_with_im_start_although_the_config_names_a_bos(make, tmp_path):
    make(bos_token="<|endoftext|>")
    codec = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    codec.post_processor = tokenizers.processors.TemplateProcessing(
        single="<|endoftext|> $A", special_tokens=[("<|endoftext|>", tiny.END_OF_TEXT)]
    )
    codec.enable_truncation(4)
    codec.save(str(tmp_path / "tokenizer.json"))
    tokenizer = Tokenizer(tmp_path)
    assert tokenizer.encode(tokenizer.render(HELLO, thinking=False)) == OPENING


def test_a_template_that_writes_a_bos_gets_exactly_one(make):
    tokenizer = make("{{ bos_token }}" + tiny.CHATML, bos_token={"content": "<|endoftext|>"})
    assert tokenizer.encode(tokenizer.render(HELLO, thinking=False)) == (tiny.END_OF_TEXT, *OPENING)


@pytest.mark.parametrize("thinking", [False, True])
def test_the_sft_prefix_is_the_generation_prompt(make, thinking):
    reply = {"role": "assistant", "content": "<think>hm</think>ok" if thinking else "ok"}
    turn = teacher_turn([*HELLO, reply], make(THINKING), thinking)
    if thinking:
        assert turn.prompt_ids == OPENING
        assert turn.token_ids == (tiny.THINK, *b"hm", tiny.END_THINK, *b"ok", tiny.IM_END)
    else:
        assert turn.prompt_ids == (*OPENING, tiny.THINK, tiny.END_THINK, *b"\n")
        assert turn.token_ids == (*b"ok", tiny.IM_END)


@pytest.mark.parametrize(
    ("template", "system", "thinking", "ending"),
    [
        (ASKING, "Revise.", True, "Reply:<think>\n"),
        (ASKING, "Revise.", False, "Reply:<think></think>"),
        (ASKING, "Revise. /no_think", True, "Reply:<think></think>"),
        (ASKING, None, True, "Reply:"),
        (tiny.QWEN3, "Revise, and use <think> tags.", True, "assistant\n"),
        (tiny.QWEN3_5, "Revise.", True, "assistant\n<think>\n"),
        (tiny.CHATML, "Revise.", True, "assistant\n"),
    ],
)
def test_a_thought_is_opened_only_where_a_system_message_displaces_the_request_for_one(
    make, template, system, thinking, ending
):
    messages = [{"role": "system", "content": system}, *HELLO] if system else HELLO
    assert make(template).render(messages, thinking=thinking).endswith(ending)


@pytest.mark.parametrize("template", [ASKING, tiny.QWEN3_5])
def test_sampling_and_sft_open_a_thought_alike_and_only_once(make, template):
    tokenizer, messages = make(template), [{"role": "system", "content": "Revise."}, *HELLO]
    model = LocalModel("tiny", None, tokenizer)
    prompt, opened = model.prompt(messages, Sampling(thinking=True))
    turn = teacher_turn([*messages, {"role": "assistant", "content": "ok"}], tokenizer, True, "hm")
    assert opened and turn.prompt_ids == tokenizer.encode(prompt)
    assert turn.token_ids == (*b"hm\n", tiny.END_THINK, *b"\n\nok", tiny.IM_END)
    steered = Sampling(thinking=True, prefill="<think>\nFirst,")
    assert model.prompt(messages, steered) == (prompt + "First,", True)


def test_templates_get_what_transformers_gives_them(make):
    template = (
        "{% for m in messages %}{{ m | tojson }}{% break %}{% endfor %}"
        "{{ tools is none }} {{ documents is none }} {{ strftime_now('%%') }}"
    )
    rendered = make(template).render([{"role": "user", "content": "<é>"}] * 2, thinking=False)
    assert rendered == '{"role": "user", "content": "<é>"}True True %'


@pytest.mark.parametrize("name", ["template_older", "template_newer"])
def test_generation_tags_and_the_special_tokens_map_act_as_in_transformers(make, tmp_path, name):
    expected = EXPECTED[name]
    (tmp_path / "special_tokens_map.json").write_text(json.dumps(expected["map"]))
    tokenizer, messages = make(**expected["config"]), EXPECTED["sentencepiece_first"]["messages"]
    assert tokenizer.render(messages, thinking=False) == expected["text"]
    assert tokenizer.end_of_turn == expected["end"]


def test_a_template_prints_the_tokenizers_date_and_not_the_clock(make):
    tokenizer = make("{{ strftime_now('%d %B %Y, %H:%M') if strftime_now is defined }}")
    assert tokenizer.prints_date
    assert not make().prints_date
    tokenizer.date = datetime.date(2025, 7, 8)
    assert tokenizer.render(HELLO, thinking=False) == "08 July 2025, 00:00"


def test_a_template_file_comes_before_the_config(make, tmp_path):
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    assert make(named).render(HELLO, thinking=False) == "plain"
    (tmp_path / "chat_template.jinja").write_text("file", "utf-8-sig")
    assert make(named).render(HELLO, thinking=False) == "file"


def test_messages_that_the_template_refuses_are_a_bad_request(make):
    with pytest.raises(BadRequestError, match="system first"):
        make("{{ raise_exception('system first') }}").render(HELLO, thinking=False)


def test_text_survives_a_round_trip_but_for_lone_surrogates(make):
    tokenizer = make()
    assert tokenizer.decode(tokenizer.encode(" é🙂\0<think>\ud800")) == " é🙂\0<think>?"
    assert tokenizer.decode([97, tiny.IM_END, tiny.VOCAB_SIZE - 1], after="é".encode()) == "a"


def test_a_continuation_keeps_its_leading_space(tmp_path):
    codec = tokenizers.Tokenizer(tokenizers.models.WordLevel({"▁a": 0, "▁b": 1}, "▁a"))
    codec.decoder = tokenizers.decoders.Metaspace()
    codec.save(str(tmp_path / "tokenizer.json"))
    assert Tokenizer(tmp_path).decode([1], after=[0]) == " b"


def test_a_tokenizer_or_a_template_may_be_absent(make, tmp_path):
    assert find_tokenizer(tmp_path) is None
    assert not make(None).can_chat


def test_a_damaged_tokenizer_or_template_is_wrong_input(make, tmp_path):
    with pytest.raises(InputError, match="does not compile"):
        make("{% for %}")
    (tmp_path / "chat_template.jinja").write_text("file", "utf-16")
    with pytest.raises(InputError, match="not UTF-8"):
        make()
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(InputError, match=r"tokenizer\.json is damaged"):
        Tokenizer(tmp_path)
