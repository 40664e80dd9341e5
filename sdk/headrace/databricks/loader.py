"""Loads a project's job files: bundles, resource files and Jobs API JSON."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from headrace import bundles
from headrace.databricks.asset_bundles.merging import assemble, included_files, overrides_file
from headrace.databricks.asset_bundles.targets import DEVELOPMENT_TAG, TARGET_TAG
from headrace.databricks.asset_bundles.variables import Variables
from headrace.databricks.job.context import Surroundings
from headrace.databricks.job.job_spec import Job
from headrace.databricks.job.paths import Places
from headrace.databricks.job.triggers import PAUSE_STATUSES
from headrace.databricks.job_files import LoadedJobs
from headrace.databricks.jobs_api import require_whole
from headrace.databricks.parsing.documents import Value, read_document
from headrace.databricks.parsing.fields import Field, Findings, Reading
from headrace.databricks.parsing.unsupported_fields import WORKSPACE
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


class _Source(NamedTuple):
    """A bundle, or a file that stands alone."""

    reading: Reading
    root: Field
    jobs: dict[str, Field]
    aliases: dict[str, str]
    target: str | None = None  # if it declares any


class Loader:
    def __init__(self, path: Path, settings: Settings, others: Sequence[Workflow]) -> None:
        self._root = bundles.root_of(path)
        self._named = None if path.is_dir() else str(path.relative_to(self._root))
        self._settings = settings
        self._loaded = LoadedJobs()
        self._findings = Findings()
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
            for source in sources:
                self._load_source(source, aliases)
            if not self._findings.errors:
                self._refuse_unknown_variables()
        except DefinitionError as error:
            self._findings.errors.append(str(error))
        self._loaded.errors = list(dict.fromkeys(self._findings.errors))
        self._loaded.warnings = self._findings.warnings
        return self._loaded

    def _refuse_unknown_variables(self) -> None:
        """Or a misspelt one would leave the default in force."""
        for name in set(self._settings.databricks.flagged) - self._variables:
            hint = suggest(name, self._variables)
            raise DefinitionError(f"--var {name}: no such variable is declared. {hint}")

    def _sources(self, files: list[Path]) -> Iterator[_Source]:
        mains = [file for file in files if file.name in BUNDLE_NAMES]
        if self._named and not mains and _holds_resources(read_document(self._root, self._named)):
            around = (Path(name) for name in BUNDLE_NAMES)
            mains = [file for file in around if (self._root / file).is_file()]
        folders = {main.parent for main in mains}
        for file in (*mains, *files):
            if file in self._loaded.cargo.documents:
                continue
            is_in_bundle = not folders.isdisjoint(file.parents)
            try:
                if source := self._source(file, file in mains, is_in_bundle):
                    yield source
            except DefinitionError as error:
                self._findings.errors.append(str(error))
                self._loaded.cargo.sought.add(file)

    def _source(self, file: Path, is_main: bool, is_in_bundle: bool) -> _Source | None:
        if is_in_bundle and not is_main and not self._named:
            self._findings.note(_NOT_INCLUDED, str(file), str(file))
            return None
        document = self._read(str(file), is_of_bundle=is_main)
        if is_main or _holds_resources(document):
            return self._bundle(document, is_main)
        if jobs := _api_jobs(document):
            return self._api_source(document, jobs)
        if self._named:
            problem = "It holds no job: neither `resources: jobs:`, nor a list of `tasks`."
            raise DefinitionError(problem, document.where)
        if _holds_a_task(document):
            self._findings.note(_NO_JOB, str(file), str(file))
        self._loaded.cargo.documents.discard(file)
        return None

    def _read(self, file: str, is_of_bundle: bool = True) -> Value:
        self._loaded.cargo.documents.add(Path(file))
        document = read_document(self._root, file)
        if document.data is None:
            self._findings.note("These files are empty: {}.", file, document.where)
        elif not isinstance(document.data, dict) and is_of_bundle:
            raise DefinitionError(
                "A bundle's file must be a mapping of names to values.", document.where
            )
        return document

    def _bundle(self, main: Value, is_whole: bool) -> _Source:
        files = dict.fromkeys(included_files(self._root, main, self._findings))
        files.pop(main.file, None)
        documents = [main, *map(self._read, files)]
        if self._named and self._named not in (main.file, *files):
            documents.append(self._read(self._named))
        own = self._settings.databricks
        bundle = assemble(
            self._root, documents, own.target or self._settings.target, self._findings
        )
        if bundle.target:
            self._loaded.cargo.sought.add(Path(overrides_file(main.file, bundle.target)))
        self._variables.update(bundle.tree.at("variables").entries, () if is_whole else own.flagged)
        given = bundle.overrides | {k: main._replace(data=v) for k, v in own.variables.items()}
        variables = Variables(bundle.tree, given, own, is_whole)
        reading = Reading(self._findings, variables.substitute)
        root = Field(bundle.tree, "The file", reading)
        for part in (root, root["resources"]):
            part.pass_over_all()
        jobs = {
            self._name(key, job): job for key, job in root["resources"]["jobs"].entries().items()
        }
        names = {name: key for key, job in jobs.items() if (name := job.written("name"))}
        target = bundle.target if bundle.tree.at("targets").entries else None
        return _Source(reading, root, jobs, names, target)

    def _api_source(self, document: Value, jobs: list[tuple[Value, Value]]) -> _Source:
        reading = Reading(self._findings, lambda value: value)
        source = _Source(reading, Field(document._replace(data=None), "", reading), {}, {})
        for id, settings in jobs:
            job = Field(settings, "The job", reading)
            job.pass_over("job_id", "idempotency_token")
            written = job["name"].text() or job["run_name"].text() or Path(document.file).stem
            if first := source.jobs.get(name := self._name(written, job)):
                self._findings.error(f"The job at {first.where} is also named {name!r}.", job.where)
            source.jobs[name] = job
            if isinstance(id.data, str):
                source.aliases[id.data] = name
        return source

    def _name(self, written: str, job: Field) -> str:
        plain = " ".join(normalize("NFC", written).split())
        name = re.sub(r"[^\w.\- ]+", "_", plain)[:NAME_LENGTH].lstrip(".- ").rstrip() or "_"
        if name != written:
            job.note(_RENAMED, repr(name))
        return name

    def _load_source(self, source: _Source, aliases: dict[str, str]) -> None:
        around = self._surroundings(source, aliases)
        wanted = list(source.jobs)
        if self._named and self._named not in BUNDLE_NAMES:
            wanted = [name for name in wanted if source.jobs[name].file == self._named]
        for name in wanted:  # which grows by the jobs that these run
            workflow = Job(name, source.jobs[name], around).workflow()
            self._loaded.workflows.append(workflow)
            for node in workflow.root.all_nodes():
                child = node.body.workflow if isinstance(node.body, ChildRun) else None
                if child and child in source.jobs and child not in wanted:
                    wanted.append(child)
            try:
                for warning in validate(workflow):
                    self._findings.note("{}", warning.message, str(warning.where))
            except DefinitionError as error:
                self._findings.errors.append(str(error))
        for name in source.jobs.keys() - wanted:
            source.jobs[name].pass_over_all()
        source.reading.finish()

    def _surroundings(self, source: _Source, aliases: dict[str, str]) -> Surroundings:
        presets, settings = source.root["presets"], self._settings
        mode = source.root["mode"].choice(("PRODUCTION", "DEVELOPMENT"), "PRODUCTION")
        in_development = mode == "DEVELOPMENT"
        tags = {name: tag.text() for name, tag in presets["tags"].entries().items()}
        if source.target:
            tags[TARGET_TAG] = source.target
        if in_development:
            tags[DEVELOPMENT_TAG] = ""
        usual_status = "PAUSED" if in_development else "UNPAUSED"
        around = Surroundings(
            settings.databricks,
            Places(self._root, settings.databricks, self._loaded.cargo),
            bool(settings.requirements),
            self._parameters,
            aliases,
            presets["trigger_pause_status"].choice(PAUSE_STATUSES, usual_status),
            presets["jobs_max_concurrent_runs"].whole(4 if in_development else 1, 0, 1000),
            presets["name_prefix"].text(),
            tags,
        )
        for key in presets.unread():
            presets.note(WORKSPACE, key)
            presets.pass_over(key)
        return around


def _holds_resources(document: Value) -> bool:
    holders = (document, *document.at("targets").entries.values())
    return any(holder.at("resources", "jobs").entries for holder in holders)


def _holds_a_task(value: Value) -> bool:
    """Anywhere in it, other than in the record of a run."""
    if "run_id" in value.entries:
        return False
    is_task = "task_key" in value.entries and _has_a_type(value)
    return is_task or any(map(_holds_a_task, (*value.items, *value.entries.values())))


def _has_a_type(task: Value) -> bool:
    return any(key.endswith("_task") for key in task.entries)


def _api_jobs(document: Value) -> list[tuple[Value, Value]]:
    """The id and the settings of each job, in a request or an answer of the Jobs API."""
    jobs, holders = [], document.at("jobs").items or document.items or [document]
    for holder in holders:
        for settings in (holder, holder.at("settings"), holder.at("new_settings")):
            if "run_id" not in holder.entries and any(map(_has_a_type, settings.at("tasks").items)):
                jobs.append((holder.at("job_id"), settings))
    if jobs:
        require_whole(document, holders)
    return jobs
