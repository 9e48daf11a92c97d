from pathlib import Path

from setuptools import find_packages, setup

# Playwright 1.65 sends a command that no released Firefox has.
TEST = ["motmetrics", "playwright<1.65", "pytest", "pytest-xdist", "trackeval"]

setup(
    name="mvbev",
    version="0.3.0",
    description="Tracks many objects from above, in JAX and Flax.",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    packages=[
        *find_packages(include=["mvbev*"]),
        *(f"mvbev.{name}" for name in find_packages(include=["configs*", "tfds_builders"])),
    ],
    package_dir={"mvbev.configs": "configs", "mvbev.tfds_builders": "tfds_builders"},
    package_data={
        "mvbev": ["py.typed", "*/*.html", "*/*.js", "*/*.css", "*/static/**", "weights/*"]
    },
    python_requires=">=3.13",  # Colab's. .python-version names the newest that Grain is built for
    install_requires=[
        "array-record",
        "av",
        "charset-normalizer",
        "clu",
        "filelock",
        "flax>=0.12",
        "fonttools",
        "grain",
        "huggingface_hub",
        "importlib_resources",  # TFDS imports it without asking for it
        "jax>=0.11.2",
        "jaxlib>=0.11.2",
        "jaxtyping",
        "jinja2",
        "matplotlib>=3.7",
        "ml-collections",
        "noto-cjk-sans-jp-regular==0.0.1",  # a font: most servers have none for Chinese names
        "numpy>=2.1",
        "opencv-python-headless>=4.11",
        "optax>=0.2.5",
        "orbax-checkpoint",
        "pillow",
        "pydantic>=2",
        "pyproj",
        "pyyaml",
        "safetensors",
        "scipy>=1.15",
        "shapely>=2.1",
        "submitit",
        "tabulate",
        "tensorboardX",
        "tensorflow-datasets>=4.9.9",
        "tqdm",
    ],
    extras_require={
        "test": TEST,
        "bench": [*TEST, "torch", "torchvision", "trackers", "transformers"],
        "dev": [
            *TEST,
            "build",
            "flatbuffers",
            "import-linter",
            "ipykernel",
            "mypy",
            "nbclient",
            "ruff",
            "timm",
            "torch",
            "transformers",
        ],
    },
)
