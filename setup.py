"""Builds the aosr package. Its dependencies are listed in requirements.txt alone."""

import pathlib
import re

import setuptools

HERE = pathlib.Path(__file__).parent
[VERSION] = re.findall(r'__version__ = "(.+)"', (HERE / "aosr/__init__.py").read_text())
ONNX = ["ndonnx>=0.17", "onnx", "spox"]

setuptools.setup(
  name="aosr",
  version=VERSION,
  description="Open-set learning in JAX: classifiers that can also answer unknown.",
  long_description=(HERE / "README.md").read_text(encoding="utf-8"),
  long_description_content_type="text/markdown",
  python_requires=">=3.11",
  packages=setuptools.find_packages(include=["aosr", "aosr.*"]),
  package_data={"aosr.evaluation": ["templates/*"]},
  install_requires=(HERE / "requirements.txt").read_text().splitlines(),
  extras_require={
    "tensorflow": [
      'tensorflow-cpu; platform_machine in "x86_64 AMD64"',
      'tensorflow; platform_machine not in "x86_64 AMD64"',
    ],
    "onnx": ONNX,
    "anndata": ["anndata>=0.11"],
    "dev": [
      *ONNX,
      "onnxruntime",
      "anndata>=0.11",
      "dask[dataframe,distributed]",
      "densratio",
      "fastapi",
      "lightgbm",
      'xgboost-cpu; platform_machine in "x86_64 AMD64" and sys_platform != "darwin"',
      'xgboost; platform_machine not in "x86_64 AMD64" or sys_platform == "darwin"',
      "ipykernel",
      "mypy",
      "nbclient",
      "polars",
      "pytest>=8.2",
      "pytest-xdist",
      "ruff",
      "uvicorn",
    ],
  },
  entry_points={"console_scripts": ["aosr = aosr.cli.main:main"]},
)
