"""A folder of packages in place of an index."""

import os
import textwrap
import zipfile

import pytest


class Wheels:
    """A folder of packages made on the spot, which stands in for an index."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def add(self, name, version, needs=(), folder=None):
        file = (folder or self.folder) / f"{name}-{version}-py3-none-any.whl"
        file.parent.mkdir(exist_ok=True)
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": f"VERSION = {version!r}\ndef main(): print('{name}', VERSION)\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            + "".join(f"Requires-Dist: {each}\n" for each in needs),
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{info}/entry_points.txt": f"[console_scripts]\n{name}-version = {name}:main\n",
            f"{info}/RECORD": "",
        }
        files[f"{info}/RECORD"] = "".join(f"{each},,\n" for each in files)
        with zipfile.ZipFile(file, "w") as wheel:
            for each, text in files.items():
                wheel.writestr(each, text)
        return file

    def add_source(self, name, version, on_build):
        """A package that is compiled on each machine, running `on_build` as it is."""
        wheel = self.add(name, version, folder=self.folder.parent / "compiled")
        backend = f"""
            import shutil
            def build_wheel(folder, *_, **__):
                {on_build}
                shutil.copy({str(wheel)!r}, folder)
                return {wheel.name!r}
        """
        project = f"""
            [project]
            name = "{name}"
            version = "{version}"
            [build-system]
            requires = []
            build-backend = "backend"
            backend-path = ["."]
        """
        with zipfile.ZipFile(self.folder / f"{name}-{version}.zip", "w") as source:
            source.writestr(f"{name}-{version}/backend.py", textwrap.dedent(backend))
            source.writestr(f"{name}-{version}/pyproject.toml", textwrap.dedent(project))


@pytest.fixture(autouse=True)
def wheels(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    wheels = Wheels(tmp_path / "index")
    settings = tmp_path / "uv-settings.toml"
    settings.write_text(f"no-index = true\noffline = true\nfind-links = ['{wheels.folder}']\n")
    monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    return wheels
