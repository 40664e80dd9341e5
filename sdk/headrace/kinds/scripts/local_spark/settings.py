"""The Spark settings that turn it all on."""

import json
import os
from collections.abc import Mapping
from typing import Any

from headrace.kinds.scripts.local_spark import CATALOG_FOLDER, pyspark_internals
from headrace.kinds.scripts.local_spark.building import KNOWN_SPARK, class_path, spark_version
from headrace.kinds.scripts.mapped_paths import MappedPaths

_SESSION_CATALOG = "spark.sql.catalog.spark_catalog"
_DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"


class LocalSpark:
    """For a task with this config. It is made in the runner's working directory."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._catalog = os.path.abspath(config.get("catalog") or CATALOG_FOLDER)
        # No mapping moves the catalog, though it may lie below a mapped path such as /tmp.
        mapped = MappedPaths(config.get("paths", {})).by_spelling
        self._paths = {path: place for path, place in mapped.items() if path}
        self._paths[self._catalog] = self._catalog
        self._is_in_job = config.get("is_of_a_job")

    def settings(self, of_code: Mapping[str, str]) -> dict[str, str]:
        """All that a session starts with, given those that the code chose for it. Code that names
        a cluster or a catalog has said how Spark runs."""
        is_local = of_code.get("spark.master", "local").startswith("local")
        if not is_local or of_code.get(_SESSION_CATALOG, _DELTA_CATALOG) != _DELTA_CATALOG:
            return dict(of_code)
        if not (version := spark_version()).startswith(f"{KNOWN_SPARK}."):
            print(
                f"Spark {version} gets no Delta, lasting catalog or mapped paths from Headrace. "
                f"For those, use pyspark {KNOWN_SPARK}, as the `spark` extra does.",
                flush=True,
            )
            return dict(of_code)
        delta = pyspark_internals.delta_coordinate()
        settings = self._of_storage() | (self._of_delta() if delta else {}) | dict(of_code)

        def add(name: str, separator: str, *values: str) -> None:
            joined = dict.fromkeys((*of_code.get(name, "").split(separator), *values))
            settings[name] = separator.join(filter(None, joined))

        add("spark.driver.extraClassPath", os.pathsep, class_path(delta))
        add(
            "spark.sql.extensions",
            ",",
            _DELTA_EXTENSION if delta else "",
            "headrace.spark.Extension",
        )
        return settings

    def _schemes(self) -> set[str]:
        return {
            "file",
            "dbfs",
            *(path.partition("://")[0] for path in self._paths if "://" in path),
        }

    def _of_storage(self) -> dict[str, str]:
        settings = {
            "spark.headrace.catalog": self._catalog,
            "spark.headrace.paths": json.dumps(self._paths),
            "spark.sql.warehouse.dir": f"{self._catalog}/data",
            "spark.sql.hive.manageFilesourcePartitions": "false",  # the catalog does not list them
            "spark.sql.legacy.createHiveTableByDefault": "false",
        }
        for scheme in self._schemes():
            settings[f"spark.hadoop.fs.{scheme}.impl"] = "headrace.spark.MappedFiles"
            settings[f"spark.hadoop.fs.AbstractFileSystem.{scheme}.impl"] = (
                "headrace.spark.MappedFs"
            )
        return settings

    def _of_delta(self) -> dict[str, str]:
        return {
            _SESSION_CATALOG: _DELTA_CATALOG,
            "spark.databricks.delta.snapshotPartitions": "2",  # its 50 suit a cluster
            # VACUUM lists files in this many Spark tasks, and 10,000 take minutes on one machine.
            "spark.sql.sources.parallelPartitionDiscovery.parallelism": "8",
            **({"spark.sql.sources.default": "delta"} if self._is_in_job else {}),
            **{
                f"spark.delta.logStore.{scheme}.impl": "io.delta.storage.HDFSLogStore"
                for scheme in self._schemes()
            },
        }
