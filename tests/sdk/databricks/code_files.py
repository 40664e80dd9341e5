"""Notebooks and wheels for tasks to run."""

import subprocess
import zipfile

import nbformat


def source(*cells):
    return "# Databricks notebook source\n" + "\n\n# COMMAND ----------\n\n".join(cells)


def jupyter(*cells):
    made = [nbformat.v4.new_code_cell(each) if isinstance(each, str) else each for each in cells]
    return nbformat.writes(nbformat.v4.new_notebook(cells=made))


def make_wheel(path, **files):
    path.parent.mkdir(exist_ok=True)
    info = "my_tool-1.0.dist-info"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: my-tool\nVersion: 1.0\n")
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
        archive.writestr(
            f"{info}/entry_points.txt",
            "[console_scripts]\nfails = my_tool:fails\n[jobs]\ngo = my_tool:main\n",
        )
        for name, text in files.items():
            archive.writestr(f"{name}.py", text)


def commit_all(folder, origin):
    """Makes the folder a checkout, on the branch `trunk`, and gives its commit."""
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for command in (
        "init -q -b trunk",
        f"remote add origin {origin}",
        "add .",
        "commit -q -m first",
    ):
        subprocess.run([*git, *command.split()], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
