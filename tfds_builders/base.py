"""Stores a reader's output as a TFDS dataset, with one example per step."""

import atexit
import contextlib
import dataclasses
import functools
import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from tqdm import tqdm

from mvbev.diagnostics import logger
from mvbev.errors import InputError
from mvbev.files import write_atomically

STEPS_PER_SHARD = 16  # TFDS holds one shard in memory while it writes
SPLITS = ("train", "test")
FILE_FORMAT = tfds.core.FileFormat.ARRAY_RECORD
RENDERED_LICENSE = "Apache-2.0, as the code that renders it."
RECORDING_FILE = "recording.json"  # beside the examples: the source path, labels and fingerprints

Example = dict[str, Any]
ExampleLoader = Callable[[int], Example]


class SceneFileMixin:
    """A builder's --data is a scene.yaml, of which the end is held out."""

    read_scene: Callable[..., Any]  # takes the path, `test_share`, and `gsd` if that is set
    is_private = True

    def __init__(
        self,
        path: Path | str | None = None,
        test_share: float = 0.2,
        data_dir: Path | str | None = None,
        gsd: float | None = None,
        **options: Any,
    ) -> None:
        """With a `path` and no `data_dir`, the prepared copy is deleted at exit."""
        self._read_arguments = (test_share, gsd) if gsd else (test_share,)
        if path and data_dir is None:
            data_dir = tempfile.mkdtemp(prefix="mvbev-")
            atexit.register(shutil.rmtree, data_dir, ignore_errors=True)
        super().__init__(path, data_dir, **options)  # type: ignore[call-arg]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"arguments": self._read_arguments}  # type: ignore[operator]

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._read_arguments = state["arguments"]
        super().__setstate__(state)  # type: ignore[misc]

    def _get_private_prefix(self, path: Path | None) -> str:
        return f"test{100 * self._read_arguments[0]:.0f}_"  # a run may have two scenes

    def _find_manual_source(self, manual_directory: Path) -> Path:
        return manual_directory / "scene.yaml" if manual_directory.is_dir() else manual_directory

    def read(self, path: Path | None) -> Any:
        if path is None or path.is_dir():
            raise InputError("The dataset `scene` needs --data=FILE, the scene's YAML file.")
        return self.read_scene(path, *self._read_arguments)


class LocalDatasetInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would look up the config, a fingerprint of the user's data, on its public bucket."""


class StepBuilder(tfds.core.dataset_builder.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Each state of the data directory is prepared once, as a config named by its fingerprint."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Set manual_dir to the dataset's directory, as downloaded."
    read_directory: Callable[[Path], Any]
    render: Callable[[], Any] | None = None  # a built-in scene has this instead
    is_rendered = False
    is_private = False  # a user's own data
    citation = "@software{mvbev, title = {mvbev: tracking many objects from above}}"
    homepage = "docs/datasets.md, in mvbev's repository"
    license = "The terms of the data's owner."

    def __init__(
        self,
        directory: str | Path | None = None,
        data_dir: str | Path | None = None,
        *,
        config: str | None = None,
        version: str | None = None,
        file_format: str | tfds.core.FileFormat | None = None,
    ) -> None:
        """With no `directory`, opens the prepared copy `config`, by default the newest."""
        if tfds.core.FileFormat(file_format or FILE_FORMAT) != FILE_FORMAT:
            raise InputError(f"file_format is {file_format}, and must be {FILE_FORMAT.value}.")
        path = None if directory is None else Path(directory).expanduser()
        self._open(path, data_dir, config, version)

    def _open(
        self, path: Path | None, data_dir: Any, config: str | None, version: str | None = None
    ) -> None:
        root = Path(data_dir or tfds.core.constants.DATA_DIR).expanduser()
        self._source_path, self._private_prefix = path, self._get_private_prefix(path)
        is_readable = path.exists() if path else bool(self.render and not config)
        name = None if is_readable else self._find_prepared_config(root, config)
        self._source_recording = self.read(path) if is_readable or (path and not name) else None
        if self._source_recording:
            name = self._private_prefix + self._source_recording.get_fingerprint(portable=False)
        for cached_property in ("info", "recording"):
            self.__dict__.pop(cached_property, None)
        super().__init__(
            data_dir=data_dir and root, config=name, version=version, file_format=FILE_FORMAT
        )

    def _find_prepared_config(self, data_dir: Path, config: str | None) -> str | None:
        """Returns `config`, or else the newest copy: of `_source_path`, if that is set."""
        files = (data_dir / self.name).glob(f"{self._private_prefix}*/{self.VERSION}/features.json")
        copies = [file.parent for file in sorted(files, key=lambda file: -file.stat().st_mtime_ns)]
        if self._source_path:
            source = str(self._source_path.resolve())
            copies = [copy for copy in copies if _read_recording_file(copy).get("source") == source]
        names = [copy.parent.name for copy in copies]
        if config and config not in names:
            raise InputError(f"{data_dir / self.name} has no config {config}. It has {names}.")
        return config or next(iter(names), None)

    @classmethod
    def get_builder_config(cls, name: str, version: object = None) -> tfds.core.BuilderConfig:
        return tfds.core.BuilderConfig(name=name)

    def _get_private_prefix(self, path: Path | None) -> str:
        """Configs with this prefix replace each other, and only their owner can read them."""
        if not (self.is_private and path):
            return ""
        return f"{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}_"

    def __getstate__(self) -> dict[str, Any]:
        """A prepared copy is opened again without its source, which a worker may not have."""
        is_restorable = (Path(self.data_dir) / RECORDING_FILE).exists()
        return {
            "path": None if is_restorable else self._source_path,
            "data_dir": str(self.data_dir_root),
            "config": self.builder_config_name if self.info.splits else None,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._open(state["path"], state["data_dir"], state["config"])

    def read(self, directory: Path | None) -> Any:
        if self.render:
            if directory is not None:
                raise InputError(
                    f"--data={directory} needs its dataset named after the config, as in "
                    "configs/dir.py:terrace or configs/transtrack.py:kit_ais."
                )
            return self.render()
        if directory is None:
            raise InputError(
                f"{self.name} needs --data=DIR (TFDS's manual_dir), the directory as downloaded."
            )
        if not directory.is_dir():
            raise InputError(
                f"{directory}: no such directory. Set --data to the {self.name} download."
            )
        return self.read_directory(directory)

    @functools.cached_property
    def recording(self) -> Any:
        """What the reader returned: now, or when the dataset was prepared."""
        if self._source_recording:
            return self._source_recording
        if not (stored := _read_recording_file(Path(self.data_dir))):
            return self.read(None)
        logger.info("Reading %s, prepared from %s.", self.data_dir, stored["source"] or "its code")
        open_examples = functools.cache(self._open_examples)
        return self._restore_recording(stored["recording"], lambda frame: open_examples()(frame))

    def _restore_recording(self, values: dict[str, Any], load_example: ExampleLoader) -> Any:
        raise NotImplementedError

    def _make_features(self) -> dict[str, Any]:
        raise NotImplementedError

    def _make_image_decoders(self) -> dict[str, Any]:
        raise NotImplementedError

    def _make_example(self, frame: int) -> Example:
        raise NotImplementedError

    def _open_examples(self) -> ExampleLoader:
        """Returns a function from a frame to its example, whose images are still encoded."""
        if not self.info.splits:
            self.download_and_prepare()
        elif not (Path(self.data_dir) / RECORDING_FILE).exists():  # an earlier release's copy
            with contextlib.suppress(OSError):  # read-only
                self.download_and_prepare()
        source = self.as_data_source("all", decoders=self._make_image_decoders())
        frames = [frame for split in SPLITS for frame in self.recording.frames(split)]
        index = {frame: position for position, frame in enumerate(frames)}
        return lambda frame: source[index[frame]]

    def download_and_prepare(
        self,
        *,
        download_dir: str | Path | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        **options: Any,
    ) -> None:
        """Holds a lock, so that concurrent processes prepare the dataset once."""
        config = download_config or tfds.download.DownloadConfig()
        is_reused = config.download_mode == tfds.download.GenerateMode.REUSE_DATASET_IF_EXISTS
        if not self._source_recording:
            if self.info.splits and is_reused and not config.manual_dir:
                return
            self._open_manual_source(config.manual_dir, download_dir)
        directory = Path(self.data_dir)
        if self.info.splits and is_reused and (directory / RECORDING_FILE).exists():
            return
        directory.parent.mkdir(0o700 if self.is_private else 0o777, parents=True, exist_ok=True)
        with filelock.FileLock(directory.parent / ".lock"):
            stale_directories = set(directory.parent.glob("incomplete.*"))
            if self._private_prefix:
                stale_directories |= set(directory.parents[1].glob(f"{self._private_prefix}*"))
            for stale_directory in stale_directories - {directory.parent}:
                shutil.rmtree(stale_directory)
            try:
                with contextlib.redirect_stdout(None):  # TFDS would announce a download
                    super().download_and_prepare(
                        download_dir=download_dir,
                        download_config=dataclasses.replace(config, try_download_gcs=False),
                        **options,
                    )
            except RuntimeError as error:  # how ArrayRecord reports a full disk
                raise InputError(
                    f"Cannot write {directory}: {error}. Free some space, or set TFDS_DATA_DIR."
                ) from None
            self.info.read_from_directory(directory)  # another process may have prepared it
            if not (directory / RECORDING_FILE).exists():
                source = self._source_path and str(self._source_path.resolve())
                stored = {"source": source, "recording": self.recording.to_dict()}
                text = json.dumps(stored, default=lambda array: array.tolist())
                write_atomically(directory / RECORDING_FILE, text.encode())

    def _open_manual_source(self, manual_dir: Any, download_dir: str | Path | None) -> None:
        default_directory = Path(download_dir or self.data_dir_root / "downloads", "manual")
        directory = manual_dir or (default_directory.is_dir() and default_directory)
        path = self._find_manual_source(Path(directory).expanduser()) if directory else None
        if not (path or self.render):
            self.read(None)  # raises the error that asks for the directory
        self._open(None if self.render else path, self.data_dir_root, None)

    def _find_manual_source(self, manual_directory: Path) -> Path:
        return manual_directory

    @functools.cached_property
    def info(self) -> tfds.core.DatasetInfo:
        """TFDS caches it forever, but `manual_dir` can change the config."""
        return self._info()

    def _info(self) -> tfds.core.DatasetInfo:
        """The features depend on the cameras. Without a source, TFDS reads the stored ones."""
        features = self._source_recording and tfds.features.FeaturesDict(
            {
                "frame": np.int64,
                "time": make_float_feature(),
                "labelled": np.bool_,
                "ids": tfds.features.Tensor(shape=(None,), dtype=np.int64, encoding="bytes"),
                **self._make_features(),
            }
        )
        return LocalDatasetInfo(
            builder=self,
            description=self.__doc__,
            features=features,
            citation=self.citation,
            homepage=self.homepage,
            license=self.license,
        )

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, list[Callable]]:
        splits = {split: self.recording.frames(split) for split in SPLITS}
        progress = tqdm(total=sum(map(len, splits.values())), desc=f"Preparing {self.name}")

        def generate_examples(frames: list[int]) -> Iterator[tuple[int, Example]]:
            for frame in frames:
                yield frame, self._make_example(frame)
                progress.update()

        return {
            split: [
                functools.partial(generate_examples, frames[start : start + STEPS_PER_SHARD])
                for start in range(0, len(frames), STEPS_PER_SHARD)
            ]
            for split, frames in splits.items()
            if frames
        }


def _read_recording_file(directory: Path) -> dict[str, Any]:
    path = directory / RECORDING_FILE
    return json.loads(path.read_text()) if path.exists() else {}


def make_float_feature(*shape: int | None) -> tfds.features.Tensor:
    return tfds.features.Tensor(shape=shape, dtype=np.float64, encoding="bytes")
