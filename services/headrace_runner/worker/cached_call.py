"""An attempt of a task with `cache`: it reuses an earlier result, or offers its own.

What a task reads through its context is known only once it has run. So its latest result is found
by the key of its call alone, and names those reads. With their digests, they give the full key.
"""

import inspect
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from headrace.execution.call import Arguments, Call
from headrace.execution.context import Retry
from headrace.values.references import TableReference, with_tables_as
from headrace_events.messages.attempts import Outcome
from headrace_events.messages.reports import reports_in
from headrace_events.messages.task_queries import (
    CacheEntry,
    FindCached,
    KeepInCache,
    Read,
    UseCached,
)
from headrace_model.errors import UsageError
from headrace_model.values import REPORTS, TABLE
from headrace_runner.protocol import Finished
from headrace_runner.worker import fingerprints
from headrace_runner.worker.watched_context import WatchedContext, current_digest


@dataclass
class CachedCall(Call):
    @cached_property
    def watched(self) -> WatchedContext:
        return WatchedContext(self)

    def json_arguments(self) -> Arguments:
        return self._json_arguments

    def python_arguments(self, json: Arguments) -> Arguments:
        return self._arguments

    def reuse(self) -> Finished | None:
        """An earlier result, if all that it depends on is as it was."""
        call = self._call_key  # outside the `try`, as a bad argument fails the task
        try:
            entry = self._find(call)
            key = self._key(entry.facts.reads) if entry else call
            if entry and (key != entry.facts.key or entry.is_bypassed):  # a rerun drops both
                entry = self._find(key)
            if not entry or entry.is_bypassed or self._changed_file(entry.facts.files):
                return None
            result, values, emits = self._copied(entry)
            self.host.query(UseCached(entry.run_id))
        except (UsageError, Retry) as problem:  # such as data that has just been pruned
            print(f"The cache was not used. {problem}")
            return None
        print(f"Reused the result of run {entry.run_id}, from {entry.time:%Y-%m-%d %H:%M:%S} UTC.")
        return Finished(Outcome.SUCCEEDED, result, values, emits=emits)

    def offer(self, result: Any) -> None:
        """The planner keeps the result if the attempt then succeeds."""
        watched = self.watched
        watched.with_files_noted(result)
        reads = tuple(watched.reads)
        try:
            changed = self._changed_file(self._argument_files | watched.versions) or next(
                (" ".join(it) for it in reads if current_digest(it, self) != watched.reads[it]), ""
            )
            if changed:
                print(f"The result is not cached, as {changed} changed while the task ran.")
                return
            key = self._key(reads, watched.reads.values())
            self.host.query(KeepInCache(self._call_key, key, reads, watched.versions))
        except (UsageError, Retry) as problem:
            print(f"The result is not cached. {problem}")

    @cached_property
    def _json_arguments(self) -> Arguments:
        return super().json_arguments()

    @cached_property
    def _arguments(self) -> Arguments:
        return super().python_arguments(self._json_arguments)

    @cached_property
    def _argument_files(self) -> dict[str, str]:
        assert self.code
        args, kwargs = self._arguments
        with suppress(TypeError, ValueError):  # its signature is unknown, or a decorator hides it
            bound = inspect.signature(self.code.function).bind_partial(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = list(bound.arguments.values()), {}
        return fingerprints.of_files([args, kwargs], self.context.code_dir)

    @cached_property
    def _call_key(self) -> str:
        """The planner adds the code and the task's name."""
        given = list(self._json_arguments)
        files: list[Any] = sorted(self._argument_files.items())
        if b"://" in (json := msgspec.json.encode(given)):
            arrivals = fingerprints.of_arrivals(self.context.events)
            files += [each for each in arrivals if msgspec.json.encode(each[0]) in json]
        return fingerprints.of_data([given, files, fingerprints.of_packages()], self.host)

    def _key(self, reads: tuple[Read, ...], digests: Iterable[str] | None = None) -> str:
        if not reads:
            return self._call_key
        digests = digests or (current_digest(each, self) for each in reads)
        return fingerprints.of_data([self._call_key, reads, list(digests)], self.host)

    def _find(self, key: str) -> CacheEntry | None:
        found = self.host.query(FindCached(key))
        return msgspec.convert(found, CacheEntry) if found else None

    def _changed_file(self, versions: dict[str, str]) -> str | None:
        now = fingerprints.of_files(list(map(Path, versions)), self.context.code_dir)
        return next((name for name in versions if now[name] != versions[name]), None)

    def _copied(self, entry: CacheEntry) -> tuple[bytes, bytes | None, bytes | None]:
        """With tables and reports of its own, as the earlier run's are pruned with that run."""
        host, encode = self.host, msgspec.json.encode
        loaded = [host.load(each) for each in (entry.result, entry.values, entry.emits)]
        result, values, emits = with_tables_as(self._copied_table, loaded)
        if reports := reports_in(values):
            values[REPORTS] = [
                host.keep_report(it.title, it.media_type, host.read_report(it)) for it in reports
            ]
        return encode(result), values and encode(values), emits and encode(emits)

    def _copied_table(self, reference: TableReference) -> Any:
        if reference.inline is None:
            source = self.host.fetch_table(reference, copy := self.host.new_file())
            with suppress(shutil.SameFileError):
                shutil.copyfile(source, copy)
            unstored = replace(reference, blob=None, stored=None)
            reference = self.host.keep_table(copy, unstored, "The cached result")
        return {TABLE: msgspec.to_builtins(reference)}
