"""Notebooks and wheels for tasks to run."""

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
