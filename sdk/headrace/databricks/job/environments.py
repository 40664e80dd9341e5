"""What a task runs with: its packages, and the cluster settings that change what code does."""

import re
from collections.abc import Callable
from typing import NamedTuple

from headrace.databricks.parsing.fields import Field
from headrace.databricks.parsing.unsupported_fields import CLUSTERS
from headrace.kinds.scripts import SECRET_REFERENCE
from headrace_model.errors import suggest

_MACHINE_VARIABLE = re.compile(
    r"(PYSPARK|PIP|HEADRACE)_\w+|SPARK_(\w+_)?(HOME|REMOTE|OPTS|MEMORY|CORES|DIRS?|IP|CLASSPATH)"
    r"|JNAME|(JAVA_)?HOME|TMPDIR|(PYTHON|CLASS|LD_LIBRARY_)?PATH|(?i:\w+_proxy)"
)
# Spark's and Databricks' own namespaces, apart from SQL's and Delta's. Any other is the user's.
_MACHINE_SETTING = re.compile(
    r"spark\.(master|driver|executor|hadoop|ui|eventLog|history|dynamicAllocation|shuffle|network"
    r"|memory|storage|scheduler|task|speculation|serializer|kryo|kryoserializer|rpc|io|local|jars"
    r"|files|plugins|extraListeners|metrics|authenticate|ssl|python|pyspark|submit|remote|connect"
    r"|blockManager|port|worker|deploy|yarn|kubernetes|rapids|openlineage|hive|default|log"
    r"|databricks(?!\.delta\.)"
    r"|sql\.(extensions|catalog|catalogImplementation|defaultCatalog|warehouse|hive"
    r"|queryExecutionListeners|streaming\.(stateStore|streamingQueryListeners)))(\..*)?"
)
_OF_MACHINES = "These describe Databricks' machines and services, so they are not set here: {}."


class Environment(NamedTuple):
    dependencies: list[Field]
    variables: dict[str, str]
    spark_conf: dict[str, str]


class Environments:
    """Those that one job defines."""

    def __init__(self, job: Field) -> None:
        self._dependencies = {
            each["environment_key"].required(): [
                *each["spec"]["dependencies"].items(),
                *each["spec"]["java_dependencies"].items(),
            ]
            for each in job["environments"].items()
        }
        self._variables = {
            each["environment_variables_key"].required(): each["spec"]["variables"].texts()
            for each in job["environment_variables"].items()
        }
        self._clusters = {
            each["job_cluster_key"].text(): _read_cluster(each["new_cluster"])
            for each in job["job_clusters"].items()
        }
        _warn_unused(job["job_clusters"])

    def of(self, task: Field) -> Environment:
        packages, variables = task["environment_key"], task["environment_variables_key"]
        for key, known in ((packages, self._dependencies), (variables, self._variables)):
            if key.text() and key.text() not in known:
                key.error(f"The job defines no {key.text()!r}. {suggest(key.text(), known)}")
        shared, own = task["job_cluster_key"], task["new_cluster"]
        of_cluster, spark_conf = self._clusters.get(shared.text()) or _read_cluster(own)
        _warn_unused(shared)
        _warn_unused(own)
        return Environment(
            self._dependencies.get(packages.text(), []),
            of_cluster | self._variables.get(variables.text(), {}),
            spark_conf,
        )


def _warn_unused(given: Field) -> None:
    given.ignore_all()
    if given:
        given.warn(CLUSTERS)


def _read_cluster(cluster: Field) -> tuple[dict[str, str], dict[str, str]]:
    """Its environment variables and its Spark settings."""
    variables = _kept(cluster["spark_env_vars"], lambda name: not _MACHINE_VARIABLE.fullmatch(name))
    conf = _kept(
        cluster["spark_conf"],
        lambda name: name.startswith("spark.") and not _MACHINE_SETTING.fullmatch(name),
    )
    for name in (name for name, value in conf.items() if SECRET_REFERENCE.search(value)):
        cluster["spark_conf"][name].error(
            f"The secret in {name} would be on Spark's command line. Put it in spark_env_vars, or "
            "call dbutils.secrets.get in the code."
        )
    return variables, conf


def _kept(settings: Field, is_kept: Callable[[str], bool]) -> dict[str, str]:
    for name in settings.names:
        if not is_kept(name):
            settings.warn(_OF_MACHINES, name)
    return {name: settings[name].text() for name in settings.names if is_kept(name)}
