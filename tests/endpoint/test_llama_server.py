"""Against llama.cpp's own server, if LLAMA_SERVER names it and LLAMA_GGUF names SmolLM2-135M."""

import contextlib
import os
import socket
import subprocess
import time

import httpx
import pytest

from harness_jax.chat import Sampling
from harness_jax.errors import BadRequestError, InputError
from harness_jax.settings import EndpointSettings
from tests.commands import result_of, write_jsonl
from tests.endpoint.asking import KEY, ask, lacks, using

BINARY, GGUF = os.environ.get("LLAMA_SERVER"), os.environ.get("LLAMA_GGUF")
pytestmark = pytest.mark.skipif(not (BINARY and GGUF), reason="Set LLAMA_SERVER and LLAMA_GGUF.")

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
OPENING = "The capital of France is"


@contextlib.contextmanager
def llama_server(*flags):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [BINARY, "--offline", "--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    command += ["--model", GGUF, "--threads", "1", "--parallel", "1", "--ctx-size", "512", *flags]
    url = f"http://127.0.0.1:{port}/v1"
    with subprocess.Popen(command) as process:
        try:
            while not _is_up(url):
                assert process.poll() is None
                time.sleep(0.2)
            yield url
        finally:
            process.terminate()


def _is_up(url):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"{url}/health", trust_env=False).is_success


@pytest.fixture(scope="module")
def url():
    with llama_server() as url:
        yield url


def test_a_plain_reply_comes_with_its_token_counts(url):
    reply = ask(url, FRANCE, temperature=0, max_tokens=6)
    assert (reply.text, reply.finish_reason) == (f"{OPENING} Paris", "length")
    assert (reply.prompt_tokens, reply.completion_tokens) == (37, 6)


def test_a_prefill_is_continued_up_to_the_stop_string(url):
    reply = ask(url, FRANCE, temperature=0, prefill=OPENING, stop=(".", "capital"))
    assert (reply.text, reply.finish_reason, reply.prompt_tokens) == (" Paris", "stop", 37 + 5)


def test_it_lacks_nothing_and_top_k_and_seeds_work(url):
    assert lacks(url) == set()
    assert ask(url, FRANCE, temperature=5, top_k=1, max_tokens=5).text == OPENING
    first, again, other = (ask(url, temperature=2, max_tokens=8, key=key) for key in (1, 1, 2))
    assert first == again != other


def test_a_wrong_key_is_wrong_input(url, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "another-key")
    with pytest.raises(InputError, match=r"HTTP 401.*\$OPENAI_API_KEY"):
        ask(url)


def test_a_prompt_that_is_too_long_fails_the_call(url):
    with pytest.raises(BadRequestError, match="exceeds the available context size"):
        ask(url, [{"role": "user", "content": "word " * 600}])


def test_run_scores_a_harness_that_uses_a_prefill(url, tmp_path):
    rows = [{"question": "France", "answer": "Paris"}, {"question": "Italy", "answer": "Rome"}]
    (tmp_path / "h.py").write_text(
        "def solve(model, country):\n"
        "    asked, opening = f'Capital of {country}?', f'The capital of {country} is'\n"
        "    return model(asked, prefill=opening, stop=['.', ','], temperature=0)\n"
    )
    flags = [f"--task={write_jsonl(tmp_path / 't.jsonl', rows)}", f"--harness={tmp_path / 'h.py'}"]
    assert result_of("run", *flags, f"--solver=smol@{url}")["score"] == 1


def test_a_server_that_ignores_the_prefill_is_found_out_by_its_token_counts():
    async def use(model):
        await model.complete(FRANCE, Sampling(temperature=0, max_tokens=4, prefill=OPENING))
        return await model.lacks()

    deaf = EndpointSettings(body='{"continue_final_message": null, "add_generation_prompt": null}')
    with llama_server("--no-prefill-assistant") as url:
        assert using(url, use, settings=deaf) == {"prefill"}
