"""Gives a local Spark what a workspace has: Delta, a catalog that lasts, and mapped paths.

The catalog and the paths are Spark's own concern, so that code is Scala, in `jvm/`.
"""

# In the runner's working directory. Hidden, so that one started in the project does not ship it.
CATALOG_FOLDER = ".catalog"


def table_link(catalog_folder: str, name: str) -> str:
    """Where `jvm/CatalogFile.scala` keeps a link to the files of the table with this name."""
    parts = name.replace("`", "").lower().split(".")
    return f"{catalog_folder}/tables/{'.'.join(['main', 'default'][: 3 - len(parts)] + parts)}"
