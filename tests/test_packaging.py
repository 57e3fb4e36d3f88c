"""The package list is kept by hand, so check what a built wheel and sdist hold."""

import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("cli", "flows", "tasks", "schemas", "psychometrics")


def test_a_build_holds_every_source_file_and_no_stray_data(tmp_path):
    for folder in FOLDERS:
        shutil.copytree(
            ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    sources = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.*")}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/students.csv").write_text("person_id\n007\n")
    build = "from setuptools.build_meta import *; build_sdist('dist'); build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True, capture_output=True)

    with zipfile.ZipFile(*tmp_path.glob("dist/*.whl")) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    assert packed == {f"scoreband/{name}" for name in sources}
    with tarfile.open(*tmp_path.glob("dist/*.tar.gz")) as sdist:
        assert not [name for name in sdist.getnames() if name.endswith(".csv")]
