"""`tokenizer.model`, against what transformers made of the same one, and sentencepiece itself."""

import json

import pytest
import sentencepiece

from harness_jax.errors import InputError
from harness_jax.models.tokenizer import Tokenizer, find_tokenizer
from tests import tiny
from tests.models.loaded import EXPECTED

ADDED = {"<|im_start|>": 300, "<|im_end|>": 301, "<think>": 302}


def make(folder, training=None, **config):
    tiny.write_sentencepiece(folder, training, **config)
    library = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
    return find_tokenizer(folder), library


@pytest.mark.parametrize("spacing", ["first", "legacy", "never"])
def test_chats_and_texts_are_read_and_written_as_in_transformers(tmp_path, spacing):
    expected = EXPECTED[f"sentencepiece_{spacing}"]
    tokenizer, library = make(tmp_path, **expected["config"])
    assert tokenizer.render(expected["messages"], thinking=False) == expected["cases"][0][0]
    assert tokenizer.end_of_turn == 301
    for text, pieces, decoded in expected["cases"]:
        ids = tuple(ADDED.get(piece) or library.piece_to_id(piece) for piece in pieces)
        assert (tokenizer.encode(text), tokenizer.decode(ids)) == (ids, decoded)


@pytest.mark.parametrize(
    "training",
    [{}, {"add_dummy_prefix": False}, {"model_type": "unigram", "hard_vocab_limit": False}],
)
def test_plain_text_is_encoded_as_sentencepiece_encodes_it(tmp_path, training):
    tokenizer, library = make(tmp_path, training)
    text = "the user  asks:\n  é🙂 "
    assert list(tokenizer.encode(text)) == library.encode(text)
    assert tokenizer.decode(tokenizer.encode(text)) == text


@pytest.mark.parametrize("prompt", ["hi", "é", "hi\n"])
def test_a_continuation_keeps_its_leading_space(tmp_path, prompt):
    tokenizer, library = make(tmp_path)
    ids = [*library.encode("the 🙂"), 301, 999]
    assert tokenizer.decode(ids, after=tokenizer.encode(prompt)) == " the 🙂"


def test_older_checkpoints_list_their_added_tokens_apart(tmp_path):
    (tmp_path / "added_tokens.json").write_text(json.dumps(ADDED))
    config = {"added_tokens_decoder": None, "additional_special_tokens": ["<|im_start|>"]}
    tokenizer, _ = make(tmp_path, **config)
    assert tokenizer.encode("".join(ADDED)) == (300, 301, 302)
    assert tokenizer.decode([300, 301, 302]) == "<think>"


def test_tokenizer_json_comes_first(tmp_path):
    make(tmp_path)
    tiny.write_tokenizer(tmp_path)
    assert Tokenizer(tmp_path).encode("hi") == tuple(b"hi")


@pytest.mark.parametrize("content", [b"", b"IQ== 0\nIg== 1\n", b"\n\x0e\n\x05<unk"])
def test_a_damaged_model_is_wrong_input(tmp_path, content):
    (tmp_path / "tokenizer.model").write_bytes(content)
    with pytest.raises(InputError, match="is no SentencePiece model"):
        find_tokenizer(tmp_path)


@pytest.mark.parametrize("added", [{"x": {"content": "a"}}, {"300": {}}, {"300": "a"}, ["a"]])
def test_a_damaged_added_token_is_wrong_input(tmp_path, added):
    with pytest.raises(InputError, match="added token lacks"):
        make(tmp_path, added_tokens_decoder=added)
