"""Whether the packages that are installed with Headrace already meet a project's needs."""

from collections.abc import Iterable
from importlib import metadata

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def installed_versions(lines: Iterable[str]) -> dict[str, str] | None:
    """Of these requirements and all that they need, or None if any is not met."""
    versions: dict[str, str] = {}
    seen = set[tuple[str, str]]()
    wanted = [(line, "") for line in lines if not line.startswith("-")]
    try:
        for line, extra in wanted:  # which grows
            need = Requirement(line)
            name, applies = canonicalize_name(need.name), need.marker
            if name == "headrace" or (applies and not applies.evaluate({"extra": extra})):
                continue
            found = metadata.distribution(name)
            if need.url or not need.specifier.contains(found.version, prereleases=True):
                return None
            versions[name] = found.version
            for each in ("", *need.extras):
                if (name, each) not in seen:
                    seen.add((name, each))
                    wanted += [(its_own, each) for its_own in found.requires or ()]
    except (metadata.PackageNotFoundError, ValueError):
        return None
    return versions
