"""The proposer's prompt. The starter adapter learnt these words: rebuild it if they change."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness_jax.chat import Message
from harness_jax.harness.report import execution_report
from harness_jax.harness.trial import Trial
from harness_jax.settings import ReportSettings
from harness_jax.tasks.task import Task

_INSTRUCTIONS = """\
Improve a harness: a Python program whose solve(model, question) returns the answer as a string.
model(prompt_or_messages, system=None, prefill="", temperature=None, max_tokens=None, stop=None) \
returns a frozen model's continuation. model.python(code) returns what the code prints, or the \
error. You may import the standard library, numpy and sympy. It is scored on other questions.
Write a short diagnosis. Then give the whole program in a ```python block, or NO CHANGE, or edits:
<<<<<<< SEARCH
exact old lines
=======
new lines
>>>>>>> REPLACE"""


@dataclass(frozen=True)
class Context:
    """The x of Eq. 1: a task, a parent harness, and its trials on feedback questions."""

    task: Task
    parent: str
    feedback: Sequence[Trial]

    def messages(self, settings: ReportSettings) -> list[Message]:
        request = (
            f"Task: {self.task.description}\n\n"
            f"```python\n{self.parent.rstrip()}\n```\n\n"
            f"{execution_report(self.feedback, settings)}"
        )
        return [{"role": "system", "content": _INSTRUCTIONS}, {"role": "user", "content": request}]
