"""DSPy's KNNFewShot and BootstrapFewShotWithRandomSearch."""

import json
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import dspy
from dspy import lm15
from dspy.utils.exceptions import AdapterParseError, LMInvalidRequestError

from experiments.adapt import protocol
from experiments.adapt.cell import Cell, Program
from harness_jax.tasks.task import Question

os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # Or DSPy downloads a list of prices.

_LABELLED_DEMOS = 16  # DSPy's default.


def knn(cell: Cell) -> Program:
    """Only reasoning needs bootstrapping: without it, a trace that passes is its labelled row."""
    from sentence_transformers import SentenceTransformer

    model, lock = SentenceTransformer(protocol.EMBEDDER, local_files_only=True), threading.Lock()

    def embed(texts: list[str]) -> Any:
        with lock:
            return model.encode(texts)

    student, reasons = _student(cell), _reasons(cell)
    k = protocol.KNN_REASONED_ROWS if reasons else protocol.KNN_ROWS
    optimiser = dspy.KNNFewShot(
        k,
        _examples(cell, cell.training + cell.validation),
        dspy.Embedder(embed, caching=False),
        metric=_metric(cell),
        max_bootstrapped_demos=k if reasons else 0,
        max_labeled_demos=0 if reasons else k,
    )
    return _program(cell, optimiser.compile(student))


def bootstrap(cell: Cell) -> Program:
    """DSPy has no limit on calls, so its candidates are asked for one by one while they fit."""
    student, validation = _student(cell), _examples(cell, cell.validation)
    optimiser = dspy.BootstrapFewShotWithRandomSearch(
        _metric(cell),
        metric_threshold=1,
        max_labeled_demos=0 if _reasons(cell) else _LABELLED_DEMOS,
        num_threads=cell.settings.solver_endpoint.max_concurrent,
        max_errors=protocol.SEARCH_CALLS,
    )
    candidates = []
    for number in range(-3, optimiser.num_candidate_sets):
        room = protocol.SEARCH_CALLS - cell.solver.calls - len(validation)
        if room < _LABELLED_DEMOS:
            break
        training = _examples(cell, cell.training[:room])  # Bootstrapping may try every one.
        found = optimiser.compile(student, trainset=training, valset=validation, restrict=[number])
        candidates += found.candidate_programs
        cell.check()
    return _program(cell, max(candidates, key=lambda each: each["score"])["program"])


def _student(cell: Cell) -> Any:
    """Also points DSPy at the solver. Unless told, it sends no schema to an unknown model."""
    access = lm15.AccessPolicy(provider="solver", base_url=cell.solver.url)
    compat = lm15.OpenAIChatCompat(instruction_role="system", max_tokens_field="max_tokens")
    lm15.register_provider(
        lm15.ProviderDefinition.chat(access, compat=compat),
        supports=lm15.ModelSupport(response_schema=True),
        replace=True,
    )
    solver = dspy.LM(
        f"solver/{cell.solver.name}",
        api_key="none",
        temperature=protocol.TEMPERATURE,
        max_tokens=cell.settings.solver_sampling.max_tokens + protocol.DSPY_EXTRA_TOKENS,
        timeout=cell.settings.solver_endpoint.timeout,
        cache=False,  # The proxy has one, and must see every request.
    )
    dspy.configure(lm=solver, adapter=dspy.JSONAdapter())
    outputs = {name: (kind, dspy.OutputField()) for name, kind in _outputs(cell).items()}
    fields = {"question": (str, dspy.InputField()), **outputs}
    signature = dspy.Signature(fields, cell.task.description)
    return dspy.ChainOfThought(signature) if _reasons(cell) else dspy.Predict(signature)


def _reasons(cell: Cell) -> bool:
    """If so, no bare row is shown, whose reasoning of "Not supplied" the solver would copy."""
    return cell.settings.grader == "numeric"


def _outputs(cell: Cell) -> dict[str, Any]:
    if cell.task.answer_fields:
        return dict.fromkeys(cell.task.answer_fields, str)
    return {"answer": Literal[*cell.labels] if cell.labels else float if _reasons(cell) else str}


def _examples(cell: Cell, rows: Sequence[Question]) -> list[Any]:
    def example(row: Question) -> Any:
        gold = row.expected or ""
        outputs = json.loads(gold) if cell.task.answer_fields else {"answer": gold}
        return dspy.Example(question=row.text, **outputs).with_inputs("question")

    return [*map(example, rows)]


def _answer(cell: Cell, prediction: Any) -> str:
    if fields := cell.task.answer_fields:
        return json.dumps({name: prediction[name] for name in fields})
    return str(prediction.answer)


def _metric(cell: Cell) -> Callable[..., float]:
    rows = {row.text: row for row in cell.training + cell.validation}
    return lambda example, prediction, trace=None: cell.grade(
        rows[example.question], _answer(cell, prediction)
    )


def _program(cell: Cell, module: Any) -> Program:
    def answer(row: Question) -> str | None:
        try:
            return _answer(cell, module(question=row.text))
        except (AdapterParseError, LMInvalidRequestError):
            return None

    def answers(rows: Sequence[Question]) -> list[str | None]:
        with ThreadPoolExecutor(cell.settings.solver_endpoint.max_concurrent) as pool:
            return list(pool.map(answer, rows))

    return answers
