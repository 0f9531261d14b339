"""Prints pip constraints that hold each dependency at the oldest version that we declare."""

import platform
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
oldest = project["requires-python"].removeprefix(">=")
if not platform.python_version().startswith(f"{oldest}."):
    sys.exit(f"The oldest Python is {oldest}. Run `make check-oldest PYTHON=python{oldest}`.")

extras = project["optional-dependencies"]
for requirement in project["dependencies"] + extras["plot"] + extras["dask"]:
    name, floor = requirement.split(">=")
    print(f"{name.partition('[')[0]}=={floor}")
print("pyparsing<3.3")  # later ones warn of the names by which the oldest matplotlib calls them
