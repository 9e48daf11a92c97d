"""`tfds build` with mvbev's builders imported. The `tfds` command itself imports TensorFlow."""

import sys

import simple_parsing
from tensorflow_datasets.scripts.cli import build

from mvbev.errors import exit_with_message

if __name__ == "__main__":
    # Without --imports, TFDS takes a directory named as the dataset for its source code.
    arguments = ["--imports=mvbev.tfds_builders", *sys.argv[1:]]
    with exit_with_message():
        simple_parsing.parse(
            build.Args, args=arguments, prog="python -m mvbev.tfds_builders"
        ).execute()
