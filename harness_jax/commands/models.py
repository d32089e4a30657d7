"""Finds, opens and caches the models that MODEL strings name. Only a local one imports JAX."""

import contextlib
import datetime
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any, TypeGuard, cast

from etils import epath

from harness_jax.cache import GRACE_SECONDS, CachedModel, ReplyCache, open_cache
from harness_jax.chat import Completion, LanguageModel, Sampling, stable_hash
from harness_jax.endpoint import Endpoint, is_endpoint
from harness_jax.endpoint.model import parse_spec
from harness_jax.errors import InputError, UnavailableError
from harness_jax.hosts import ONE_HOST, Hosts
from harness_jax.runs import storage
from harness_jax.settings import Settings, TaskEntry

if TYPE_CHECKING:
    from harness_jax.commands.local_models import LocalModelSpec
    from harness_jax.models.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

DATE_FILE = "date.txt"

Models = Mapping[str, LanguageModel]
"""The open model of each role."""

ResolvedModels = Mapping[str, "LanguageModel | LocalModelSpec"]
"""For each role an endpoint to open, a local model to load, or a model that is ready."""


def find_models(settings: Settings, *roles: str) -> ResolvedModels:
    """The model of each role that has one."""
    names = {role: getattr(settings, role) for role in roles}
    return {role: find_model(name, role, settings) for role, name in names.items() if name}


def own_solvers(entries: Iterable[TaskEntry], settings: Settings) -> ResolvedModels:
    """The solvers that tasks name for themselves, each by `solver_role`.

    The run's key and headers are for the host of its own solver, and go to no other.
    """
    found = {}
    for entry in entries:
        if (role := solver_role(entry, settings)) != "solver" and role not in found:
            shared = settings
            if _host(entry.solver or settings.solver) != _host(settings.solver):
                endpoint = replace(settings.solver_endpoint, headers=())
                shared = replace(settings, solver_key_variable="auto", solver_endpoint=endpoint)
            own = entry.applied_to(shared)
            found[role] = find_model(own.solver, "solver", own)
    return found


def solver_role(entry: TaskEntry, settings: Settings) -> str:
    """The name under which a task's solver is opened: `solver`, unless it has its own."""
    own = entry.applied_to(settings)
    if (own.solver, own.solver_key_variable) == (settings.solver, settings.solver_key_variable):
        return "solver"
    return f"solver {stable_hash(own.solver, own.solver_key_variable):x}"


def _host(name: str) -> object:
    if not is_endpoint(name):
        return None
    _, url = parse_spec(name)
    return url.scheme, url.netloc


def make_endpoint(spec: str, role: str, settings: Settings) -> Endpoint:
    """The endpoint NAME@URL, with a role's key, headers and sampling."""
    key_variable, endpoint, sampling = (
        getattr(settings, f"{role}_{field}") for field in ("key_variable", "endpoint", "sampling")
    )
    return Endpoint(spec, key_variable, endpoint, role, Sampling(**asdict(sampling)))


def find_model(name: str, role: str, settings: Settings) -> "Endpoint | LocalModelSpec":
    """Finds and checks one model, without reading its base's weights."""
    if is_endpoint(name):
        return make_endpoint(name, role, settings)
    from harness_jax.commands.local_models import find_local_model

    return find_local_model(name, settings)


def is_local(model: "LanguageModel | LocalModelSpec") -> TypeGuard["LocalModelSpec"]:
    return not hasattr(model, "complete")  # To name `LocalModelSpec` would import JAX.


def adapter_digests(found: ResolvedModels) -> dict[str, str | None]:
    """The digest of each local model's adapter, by role."""
    return {role: model.adapter_digest() for role, model in found.items() if is_local(model)}


def dated_tokenizers(found: ResolvedModels) -> list["Tokenizer"]:
    """The local models' tokenizers whose chat templates print the date."""
    tokenizers = (model.tokenizer for model in found.values() if is_local(model))
    return [each for each in tokenizers if each and each.prints_date]


def keep_date(found: ResolvedModels, folder: epath.Path, hosts: Hosts = ONE_HOST) -> None:
    """Stores the date of a run's first start, and gives it to the chat templates that print one."""
    if dated := dated_tokenizers(found):
        if hosts.is_primary and not (folder / DATE_FILE).exists():
            storage.write_whole(folder / DATE_FILE, f"{dated[0].date}\n".encode())
        hosts.barrier()
        restore_date(found, folder)


def restore_date(found: ResolvedModels, folder: epath.Path) -> None:
    """Gives the chat templates the date that `keep_date` stored in a folder, if it did."""
    if (dated := dated_tokenizers(found)) and (file := folder / DATE_FILE).exists():
        try:
            date = datetime.date.fromisoformat(file.read_text().strip())
        except ValueError:
            raise InputError(f"{file} is damaged. Write the run's date as YYYY-MM-DD.") from None
        for tokenizer in dated:
            tokenizer.date = date


@contextlib.asynccontextmanager
async def open_models(
    found: ResolvedModels, settings: Settings
) -> AsyncIterator[dict[str, LanguageModel]]:
    """Connects to the endpoints and loads the local models, for the length of the block."""
    async with contextlib.AsyncExitStack() as stack:
        for each in found.values():
            if isinstance(each, Endpoint):
                await stack.enter_async_context(each)
        models = cast(dict[str, LanguageModel], dict(found))
        if local := {role: each for role, each in found.items() if is_local(each)}:
            from harness_jax.commands.local_models import serve

            models |= serve(local, settings)
        yield models


_Ask = Callable[[], Awaitable[Completion]]


class RunReplies(ReplyCache):
    """One run's use of `reply_cache`, or else of a folder beside its output.

    A finished run removes that folder, since the model behind a name may change before the next.
    On a full disk, the replies that have come still serve their trials, and no more are asked for.
    """

    def __init__(self, settings: Settings, out: epath.Path | None) -> None:
        self._settings = settings
        if out and not settings.reply_cache:
            super().__init__(out.with_name(f"{out.name}.replies"))
        else:
            super().__init__(storage.locate(settings.reply_cache))
        self._read: set[int] = set()
        self._written: set[int] = set()
        self._disk_full: storage.DiskFullError | None = None
        self._lost = self._in_flight = 0
        self._stopping = False

    @property
    def reused(self) -> int:
        """How many of the replies an earlier command paid for."""
        return len(self._read - self._written)

    def read(self, key: int) -> Any:
        if (stored := super().read(key)) is not None:
            self._read.add(key)
        return stored

    async def write(self, key: int, value: object) -> None:
        try:
            await super().write(key, value)
        except storage.DiskFullError as error:
            self._disk_full, self._lost = error, self._lost + 1
        else:
            self._written.add(key)

    async def fetch(self, key: int, ask: _Ask) -> Completion:
        self._check_open()
        return await super().fetch(key, ask)

    @contextlib.asynccontextmanager
    async def keeping(
        self, found: ResolvedModels, models: Mapping[str, LanguageModel]
    ) -> AsyncIterator[dict[str, LanguageModel]]:
        """The models behind this cache. However the block ends, replies under way get to land."""
        if not self._settings.reply_cache:  # That outlives the run, and so would its date.
            keep_date(found, self.folder)
        for model in models.values():
            if isinstance(model, Endpoint):
                model.on_request(self._send)
        try:
            yield {
                role: CachedModel(model, self, model.name, self._identity(role, found))
                for role, model in models.items()
            }
        finally:
            self._stopping = True
            await self.settle(GRACE_SECONDS if self._in_flight else 0, announce=True)

    def discard(self) -> None:
        """Removes this run's replies. Those of another unfinished command stay, as a cache does."""
        if self._settings.reply_cache:
            return
        with contextlib.suppress(OSError):
            for key in self._read | self._written:
                self._path(key).unlink(missing_ok=True)
            (self.folder / DATE_FILE).unlink(missing_ok=True)
            if not any(map(storage.names_in, self.folder.iterdir())):
                self.folder.rmtree()

    def log_kept(self) -> None:
        """Logs what an unfinished run leaves for the same command to use."""
        if kept := len(self._read | self._written):
            line = f"Replies kept in {self.folder}: {kept}. The same command does not pay for them."
            logger.info(line)
        if self._lost:
            logger.warning(f"Replies that found no room on the disk: {self._lost}.")

    def _identity(self, role: str, found: ResolvedModels) -> object:
        """What decides a model's replies besides its name. Only a hash of it reaches the disk."""
        if is_local(source := found[role]):
            files = [file.stat() for file in source.checkpoint.weight_files()]
            weights = [(file.st_size, file.st_mtime_ns) for file in files]
            return weights, source.adapter_digest(), self._settings.devices.dtype
        endpoint = getattr(self._settings, f"{role}_endpoint")
        return getattr(self._settings, role), endpoint.headers, endpoint.body  # A query may route.

    async def _send(self, size: int, max_tokens: int, ask: _Ask) -> Completion:
        """A `RequestHook`, which holds back the requests that were still queuing at a stop."""
        self._check_open()
        self._in_flight += 1
        try:
            return await ask()
        finally:
            self._in_flight -= 1

    def _check_open(self) -> None:
        if self._disk_full:
            raise self._disk_full
        if self._stopping:
            raise UnavailableError("The run is stopping.")


def solver_cache(found: ResolvedModels, settings: Settings) -> Callable[[Models], Models]:
    """Puts the solvers behind `reply_cache`. No other role repeats a request."""
    if not (settings.reply_cache and "solver" in found):
        return lambda models: models
    cache = open_cache(settings.reply_cache)
    digests, body = adapter_digests(found), settings.solver_endpoint.body

    def cached(role: str, model: LanguageModel) -> LanguageModel:
        if role.partition(" ")[0] != "solver":
            return model
        return CachedModel(model, cache, model.name, (digests.get(role), body))

    return lambda models: {role: cached(role, model) for role, model in models.items()}
