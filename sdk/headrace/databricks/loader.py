"""Loads a project's job files: bundles, resource files and Jobs API JSON."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from headrace.bundles.selection import root_of
from headrace.databricks.asset_bundles.git_details import git_detail
from headrace.databricks.asset_bundles.merging import assemble, included_files, overrides_file
from headrace.databricks.asset_bundles.sync import read_sync
from headrace.databricks.asset_bundles.targets import DEVELOPMENT_TAG, TARGET_TAG
from headrace.databricks.asset_bundles.variables import Variables
from headrace.databricks.job.context import JobContext
from headrace.databricks.job.job_spec import JobTranslator
from headrace.databricks.job.passed_parameters import with_passed_parameters
from headrace.databricks.job.paths import Paths
from headrace.databricks.job.triggers import PAUSE_STATUSES
from headrace.databricks.jobs_api import holds_a_task, jobs_in
from headrace.databricks.loaded_jobs import LoadedJobs
from headrace.databricks.parsing.documents import Value, read_document
from headrace.databricks.parsing.fields import Diagnostics, Field, Reader
from headrace.databricks.parsing.unsupported_fields import WORKSPACE
from headrace.databricks.spoiled_files import affects_other_jobs, spoiled_by
from headrace_events.config.databricks import BUNDLE_NAMES
from headrace_events.config.settings import Settings
from headrace_model.errors import DefinitionError, suggest
from headrace_model.limits import NAME_LENGTH
from headrace_model.params import Kind
from headrace_model.spec import ChildRun, Workflow
from headrace_model.validation import validate

_RENAMED = "A workflow's name has only letters, digits, '_', '.', '-' and spaces, hence: {}."
_NO_JOB = "These have tasks, but not under `resources: jobs:`, so they are not loaded: {}."
_NOT_INCLUDED = "These hold tasks, but their bundle does not include them: {}."
_REPEATED = "These keys are given twice: {}. Keep one of each."
_NOT_IN_GIT = "git has no value for these here, so they are empty: {}."


class _Source(NamedTuple):
    """A bundle, or a file that stands alone."""

    reader: Reader
    root: Field
    jobs: dict[str, Field]
    aliases: dict[str, str]
    target: str | None = None  # if it declares any


class Loader:
    def __init__(self, path: Path, settings: Settings, others: Sequence[Workflow]) -> None:
        self._root = root_of(path)
        self._only_file = None if path.is_dir() else str(path.relative_to(self._root))
        self._settings = settings
        self._loaded = LoadedJobs()
        self._diagnostics = Diagnostics()
        self._jobs: set[str] = set()
        self._variables: set[str] = set()  # that some file declares or could use
        self._parameters: dict[str, dict[str, Kind]] = {
            each.name: {param.name: param.type.kind for param in each.params} for each in others
        }

    def load(self, files: list[Path]) -> LoadedJobs:
        try:
            sources = list(self._sources(files))
            aliases = {alias: name for each in sources for alias, name in each.aliases.items()}
            for name, job in (pair for each in sources for pair in each.jobs.items()):
                names = (each["name"].text() for each in job["parameters"].items())
                self._parameters[name] = dict.fromkeys(names, "str")
                self._jobs.add(name)
            for source in sources:
                self._load_source(source, aliases)
            self._loaded.workflows = with_passed_parameters(self._loaded.workflows)
            involved = {*files, *self._loaded.files.documents}
            for error in self._diagnostics.errors:
                self._spoil(error, spoiled_by(error, self._root, involved))
            if self._loaded.workflows or not self._diagnostics.errors:
                self._refuse_unknown_variables()
        except DefinitionError as error:
            self._diagnostics.errors.append(str(error))
        self._loaded.errors = list(dict.fromkeys(self._diagnostics.errors))
        self._loaded.warnings = self._diagnostics.warnings
        return self._loaded

    def _spoil(self, error: str, files: set[str]) -> None:
        self._loaded.spoiled.setdefault(error, set()).update(files)

    def _refuse_unknown_variables(self) -> None:
        """Otherwise a misspelt --var would leave the default in force."""
        for name in set(self._settings.databricks.flagged) - self._variables:
            hint = suggest(name, self._variables)
            raise DefinitionError(f"--var {name}: no such variable is declared. {hint}")

    def _sources(self, files: list[Path]) -> Iterator[_Source]:
        mains = [file for file in files if file.name in BUNDLE_NAMES]
        if (
            self._only_file
            and not mains
            and _holds_resources(read_document(self._root, self._only_file))
        ):
            mains = [Path(name) for name in BUNDLE_NAMES if (self._root / name).is_file()]
        folders = {main.parent for main in mains}
        for file in (*mains, *files):
            if file in self._loaded.files.documents:
                continue
            is_in_bundle = not folders.isdisjoint(file.parents)
            try:
                if source := self._source(file, file in mains, is_in_bundle):
                    yield source
            except DefinitionError as error:
                self._diagnostics.errors.append(str(error))
                self._loaded.files.sought.add(file)

    def _source(self, file: Path, is_main: bool, is_in_bundle: bool) -> _Source | None:
        if is_in_bundle and not is_main and not self._only_file:
            self._diagnostics.warn(_NOT_INCLUDED, str(file), str(file))
            return None
        document = self._read(str(file), is_of_bundle=is_main)
        if is_main or _holds_resources(document):
            return self._bundle(document, is_main)
        if jobs := jobs_in(document):
            return self._api_source(document, jobs)
        if self._only_file:
            problem = "It holds no job: neither `resources: jobs:`, nor a list of `tasks`."
            raise DefinitionError(problem, document.where)
        if holds_a_task(document):
            self._diagnostics.warn(_NO_JOB, str(file), str(file))
        self._loaded.files.documents.discard(file)
        return None

    def _read(self, file: str, is_of_bundle: bool = True) -> Value:
        self._loaded.files.documents.add(Path(file))
        document = read_document(self._root, file, partial(self._diagnostics.warn, _REPEATED))
        if document.data is None:
            self._diagnostics.warn("These files are empty: {}.", file, document.where)
        elif not isinstance(document.data, dict) and is_of_bundle:
            raise DefinitionError(
                "A bundle's file must be a mapping of names to values.", document.where
            )
        return document

    def _read_included(self, files: Iterable[str]) -> Iterator[Value]:
        for file in files:
            try:
                yield self._read(file)
            except DefinitionError as error:
                if affects_other_jobs(self._root / file):
                    raise
                self._diagnostics.errors.append(str(error))

    def _bundle(self, main: Value, is_whole: bool) -> _Source:
        files = dict.fromkeys(included_files(self._root, main, self._diagnostics))
        files.pop(main.file, None)
        documents = [main, *self._read_included(files)]
        if self._only_file and self._only_file not in (main.file, *files):
            documents.append(self._read(self._only_file))
        own = self._settings.databricks
        bundle = assemble(
            self._root, documents, own.target or self._settings.target, self._diagnostics
        )
        if bundle.target:
            self._loaded.files.sought.add(Path(overrides_file(main.file, bundle.target)))
        self._variables.update(bundle.tree.at("variables").entries, () if is_whole else own.flagged)
        given = bundle.overrides | {k: main._replace(data=v) for k, v in own.variables.items()}
        variables = Variables(bundle.tree, given, own, is_whole, partial(self._ask_git, main))
        reader = Reader(self._diagnostics, variables.substitute)
        root = Field(bundle.tree, "The file", reader)
        for part in (root, root["resources"]):
            part.ignore_all()
        if is_whole:
            self._loaded.files.syncs.append(read_sync(self._root, root))
        jobs = {
            self._workflow_name(key, job): job
            for key, job in root["resources"]["jobs"].entries().items()
        }
        names = {name: key for key, job in jobs.items() if (name := job.written("name"))}
        target = bundle.target if bundle.tree.at("targets").entries else None
        return _Source(reader, root, jobs, names, target)

    def _ask_git(self, main: Value, name: str) -> str:
        if not (answer := git_detail((self._root / main.file).parent, name)):
            self._diagnostics.warn(_NOT_IN_GIT, f"bundle.git.{name}", main.where)
        return answer

    def _api_source(self, document: Value, jobs: list[tuple[Value, Value]]) -> _Source:
        reader = Reader(self._diagnostics, lambda value: value)
        source = _Source(reader, Field(document._replace(data=None), "", reader), {}, {})
        for id, settings in jobs:
            job = Field(settings, "The job", reader)
            job.ignore("job_id", "idempotency_token")
            written = job["name"].text() or job["run_name"].text() or Path(document.file).stem
            if first := source.jobs.get(name := self._workflow_name(written, job)):
                problem = f"The job at {first.where} is also named {name!r}."
                self._diagnostics.error(problem, job.where)
            source.jobs[name] = job
            if isinstance(id.data, str):
                source.aliases[id.data] = name
        return source

    def _workflow_name(self, written: str, job: Field) -> str:
        plain = " ".join(normalize("NFC", written).split())
        name = re.sub(r"[^\w.\- ]+", "_", plain)[:NAME_LENGTH].lstrip(".- ").rstrip() or "_"
        if name != written:
            job.warn(_RENAMED, repr(name))
        return name

    def _load_source(self, source: _Source, aliases: dict[str, str]) -> None:
        context = self._context_of(source, aliases)
        wanted = list(source.jobs)
        if self._only_file and self._only_file not in BUNDLE_NAMES:
            wanted = [name for name in wanted if source.jobs[name].file == self._only_file]
        for name in wanted:  # which grows by the jobs that these run
            known_errors = len(self._diagnostics.errors)
            workflow = JobTranslator(name, source.jobs[name], context).workflow()
            self._loaded.workflows.append(workflow)
            for node in workflow.root.all_nodes():
                child = node.body.workflow if isinstance(node.body, ChildRun) else None
                if child and child in source.jobs and child not in wanted:
                    wanted.append(child)
            try:
                for warning in validate(workflow):
                    self._diagnostics.warn("{}", warning.message, str(warning.where))
            except DefinitionError as error:
                self._diagnostics.errors.append(str(error))
            for problem in self._diagnostics.errors[known_errors:]:
                self._spoil(problem, {workflow.file})
        for name in source.jobs.keys() - wanted:
            source.jobs[name].ignore_all()
        source.reader.finish()

    def _context_of(self, source: _Source, aliases: dict[str, str]) -> JobContext:
        presets, settings = source.root["presets"], self._settings
        mode = source.root["mode"].choice(("PRODUCTION", "DEVELOPMENT"), "PRODUCTION")
        in_development = mode == "DEVELOPMENT"
        tags = presets["tags"].texts()
        if source.target:
            tags[TARGET_TAG] = source.target
        if in_development:
            tags[DEVELOPMENT_TAG] = ""
        usual_status = "PAUSED" if in_development else "UNPAUSED"
        context = JobContext(
            settings.databricks,
            Paths(self._root, settings.databricks, self._loaded.files),
            bool(settings.requirements),
            self._parameters,
            self._jobs,
            aliases,
            presets["trigger_pause_status"].choice(PAUSE_STATUSES, usual_status),
            presets["jobs_max_concurrent_runs"].integer(4 if in_development else 1, 0, 1000),
            presets["name_prefix"].text(),
            tags,
        )
        for key in presets.unread():
            presets.warn(WORKSPACE, key)
            presets.ignore(key)
        return context


def _holds_resources(document: Value) -> bool:
    holders = (document, *document.at("targets").entries.values())
    return any(holder.at("resources", "jobs").entries for holder in holders)
