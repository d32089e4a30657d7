"""One trial's use of its task's corpus, and which supporting documents that turned up."""

from collections.abc import Sequence

from harness_jax.errors import BadRequestError, InputError, UnavailableError
from harness_jax.tasks.task import Corpus, Passage

_TITLE_CHARS = 80


def title(passage: Passage) -> str:
    """One short line to know a passage by: its title, or failing that its opening."""
    return " ".join((passage.title or passage.text).split())[:_TITLE_CHARS]


class Retriever:
    def __init__(self, corpus: Corpus | None, max_passages: int):
        self._corpus, self._max_passages = corpus, max_passages
        self._retrieved: set[Passage] = set()

    async def search(self, query: str, k: int) -> list[Passage]:
        if self._corpus is None:
            raise BadRequestError("this task has no corpus to retrieve from")
        try:
            passages = await self._corpus.search(query, min(k, self._max_passages))
        except (InputError, UnavailableError):
            raise
        except Exception as error:  # Any string is a fair query, so the fault is ours.
            raise UnavailableError(f"The corpus failed: {error!r}") from error
        self._retrieved.update(passages)
        return passages

    def found_and_missed(
        self, supporting: Sequence[Passage]
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The titles of the `supporting` documents that were retrieved, and of the others.

        One that the corpus lacks is in neither, since no harness could retrieve it.
        """
        if self._corpus is None:
            return (), ()
        found: list[str] = []
        missed: list[str] = []
        for document in (each for each in supporting if not each.absent):
            retrieved = any(self._corpus.same(passage, document) for passage in self._retrieved)
            (found if retrieved else missed).append(title(document))
        return tuple(found), tuple(missed)
