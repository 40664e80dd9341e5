"""The settings of a cluster that change what its code does. The rest are about machines."""

import re
from collections.abc import Callable
from typing import NamedTuple

from headrace.databricks.parsing.fields import Field
from headrace.databricks.parsing.unsupported_fields import CLUSTERS
from headrace.kinds.scripts import SECRET_REFERENCE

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


class Cluster(NamedTuple):
    variables: dict[str, str]
    spark_conf: dict[str, str]


class Clusters:
    """Those of one job."""

    def __init__(self, job: Field) -> None:
        self._listed = job["job_clusters"]
        self._shared: dict[str, Cluster] = {}
        for each in self._listed.items():
            self._shared[each["job_cluster_key"].text()] = _read(each["new_cluster"])
        _note(self._listed)

    def of(self, task: Field) -> Cluster:
        key, own = task["job_cluster_key"], task["new_cluster"]
        cluster = self._shared.get(key.text()) or _read(own)
        _note(key)
        _note(own)
        return cluster


def _note(given: Field) -> None:
    given.pass_over_all()
    if given:
        given.note(CLUSTERS)


def _read(cluster: Field) -> Cluster:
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
    return Cluster(variables, conf)


def _kept(settings: Field, is_kept: Callable[[str], bool]) -> dict[str, str]:
    for name in settings.names:
        if not is_kept(name):
            settings.note(_OF_MACHINES, name)
    return {name: settings[name].text() for name in settings.names if is_kept(name)}
