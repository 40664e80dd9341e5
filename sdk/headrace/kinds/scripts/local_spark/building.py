"""Compiles `jvm/` and fetches Delta's JARs, once on each machine.

Spark comes with a Scala compiler, so nothing else has to be installed.
"""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.sax.saxutils import quoteattr

from headrace.extending import CommandFailed
from headrace_model.errors import UsageError

# `jvm/` uses parts of Spark that change between releases. The `spark` extra asks for the same one.
KNOWN_SPARK = "4.2"

_SOURCES = sorted((Path(__file__).parent / "jvm").glob("*.scala"))
_SHORT_LIVED_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_LINES_SHOWN = 40


def spark_home() -> Path:
    pyspark = find_spec("pyspark")
    assert pyspark
    return Path(os.environ.get("SPARK_HOME") or Path(str(pyspark.origin)).parent)


def spark_version() -> str:
    """Of the JARs that would run, which under SPARK_HOME need not be pyspark's."""
    cores = (spark_home() / "jars").glob("spark-core_*.jar")
    return next((core.stem.split("-", 2)[2] for core in cores), "of an unknown version")


def class_path(delta: str | None) -> str:
    """`delta` is its Maven coordinate. Spark's JARs go first, as Delta brings older copies."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "headrace/spark").expanduser()
    jars = spark_home() / "jars"
    digest = hashlib.sha256(f"{delta} {sorted(os.listdir(jars))}".encode())
    for source in _SOURCES:
        digest.update(source.read_bytes())
    built = cache / digest.hexdigest()[:16]
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not built.exists():
                _build(cache, delta).rename(built)
    except OSError as error:
        raise UsageError(
            f"Spark's extensions cannot be kept in {cache}: {error}. Set XDG_CACHE_HOME on the "
            "runner to a folder that it may write to."
        ) from None
    return os.pathsep.join(map(str, (built / "classes", jars / "*", built / "jars/*")))


def _build(cache: Path, delta: str | None) -> Path:
    print("Spark is being prepared, once on this machine. That can take a minute.", flush=True)
    shutil.rmtree(folder := cache / "unfinished", ignore_errors=True)
    (folder / "classes").mkdir(parents=True)
    (ivy := folder / "ivy.xml").write_text(_ivy_settings(cache / "downloads"))
    command = [
        str(spark_home() / "bin/spark-submit"),
        *(("--packages", delta) if delta else ()),
        *("--conf", f"spark.jars.ivy={folder}", "--conf", f"spark.jars.ivySettings={ivy}"),
        *("--driver-java-options", _SHORT_LIVED_JVM),
        *("--class", "scala.tools.nsc.Main", "spark-internal"),
        *("-usejavacp", "-nowarn", "-d", str(folder / "classes"), *map(str, _SOURCES)),
    ]
    done = subprocess.run(
        command,
        env={"PYSPARK_PYTHON": sys.executable} | os.environ,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    ivy.unlink()  # a mirror's URL may hold a login
    if done.returncode:
        print(*done.stdout.splitlines()[-_LINES_SHOWN:], sep="\n")
        raise CommandFailed(
            "Spark could not be prepared, and the log says why. It needs Java 17 or later, and "
            "Delta's JARs come from Maven Central, or the mirror in DEFAULT_ARTIFACT_REPOSITORY."
        )
    return folder


def _ivy_settings(downloads: Path) -> str:
    """Maven Central alone. By default, Spark would also take JARs from a second repository."""
    mirror = os.environ.get("DEFAULT_ARTIFACT_REPOSITORY")
    root = f"root={quoteattr(mirror)}" if mirror else ""
    return f"""<ivysettings>
      <settings defaultResolver="central"/>
      <caches resolutionCacheDir={quoteattr(str(downloads))}
              repositoryCacheDir={quoteattr(str(downloads))}/>
      <resolvers><ibiblio name="central" m2compatible="true" {root}/></resolvers>
    </ivysettings>"""
