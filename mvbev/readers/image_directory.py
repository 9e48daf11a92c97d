"""Reads a directory of images as a sequence of frames."""

import dataclasses
import functools
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags
from PIL import Image as PillowImage

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.files import list_files
from mvbev.readers.frame_numbers import (
    FrameIndex,
    find_duplicates,
    find_unrelated_files,
    get_natural_key,
    index_by_name,
    index_consecutively,
)
from mvbev.readers.images import (
    MAX_MISSING_END_S,
    MAX_PIXELS,
    Frame,
    Image,
    Size,
    decode_image,
    have_same_aspect_ratio,
    report_skipped_frames,
    resize_image,
    validate_size,
)

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
END_MARKERS = {".png": b"IEND\xaeB`\x82", ".jpg": b"\xff\xd9", ".jpeg": b"\xff\xd9"}
COMPARED_DUPLICATE_COUNT = 10
MAX_DUPLICATE_DIFFERENCE = 4  # mean absolute difference of thumbnails; allows for JPEG artifacts


@dataclasses.dataclass(frozen=True)
class ImageDirectory:
    path: Path
    size: Size
    stored_size: Size  # equals `size`: images have square pixels
    fps: float
    index: FrameIndex = dataclasses.field(compare=False)

    @classmethod
    def open(cls, path: Path, fps: float, are_stills: bool) -> "ImageDirectory":
        """With `are_stills`, the images are unrelated, and their names are not frame numbers."""
        files = list_images(path)
        index = (
            index_consecutively(files, fps)
            if are_stills
            else index_by_name(_remove_extra_files(files), fps)
        )
        size = read_image(index.files[0]).shape[1::-1]
        return cls(path, size, size, fps, index)

    @property
    def duration_s(self) -> float:
        return float(self.index.times[-1]) + 1 / self.fps

    def has_constant_rate(self) -> bool:
        return np.array_equal(self.index.times, np.arange(len(self.index.files)) / self.fps)

    def read_frames(self) -> Iterator[Frame]:
        """Raises `InputError` after the last usable frame if the final files are not usable."""
        files, numbers, times = self.index
        report_skipped_frames(
            self.path, np.setdiff1d(np.arange(numbers[-1]), numbers).tolist(), "no such file"
        )
        errors: dict[int, InputError] = {}
        trailing_error_count = 0
        try:
            for path, number, time in zip(files, numbers.tolist(), times.tolist(), strict=True):
                try:
                    self._validate_file(path)
                except InputError as error:
                    errors[number] = error
                    trailing_error_count += 1
                    continue
                trailing_error_count = 0
                yield Frame(number, time, functools.partial(self._load_image, path))
        finally:
            cause = str(next(iter(errors.values()), "")).rstrip(".")
            report_skipped_frames(self.path, list(errors), cause)
        if trailing_error_count > MAX_MISSING_END_S * self.fps:
            raise list(errors.values())[-trailing_error_count]

    def _validate_file(self, path: Path) -> None:
        """Decodes the image only if its header or its last bytes are unexpected."""
        header_size = read_image_size(path, search_exif=False)
        with path.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            has_end_marker = file.read().endswith(END_MARKERS.get(path.suffix.lower(), b""))
        if not (has_end_marker and have_same_aspect_ratio(header_size, self.size)):
            self._load_image(path, self.size)

    def _load_image(self, path: Path, size: Size) -> Image:
        image = read_image(path)
        height, width, _ = image.shape
        if not have_same_aspect_ratio((width, height), self.size):
            raise InputError(
                f"{path} is {width} x {height}, and the first frame is {self.size[0]} x "
                f"{self.size[1]}. Remove the images with another aspect ratio."
            )
        return resize_image(image, size)


def list_images(directory: Path) -> list[Path]:
    """Returns the image files in natural order."""
    if not (files := list_files(directory, IMAGE_SUFFIXES)):
        raise InputError(
            f"{directory} has no images ({', '.join(IMAGE_SUFFIXES)}). Check the path."
        )
    return sorted(files, key=get_natural_key)


def read_image_size(path: Path, search_exif: bool = True) -> Size:
    """Applies the EXIF orientation. `search_exif` reads a PNG to its end, where the tag may be."""
    try:
        # Pillow's warning would precede the error of `validate_size`, whose limit is lower.
        with (
            warnings.catch_warnings(action="ignore", category=PillowImage.DecompressionBombWarning),
            PillowImage.open(path) as header,
        ):
            validate_size(path, header.size)
            # Pillow applies a TIFF's orientation to `size` itself.
            has_exif = header.format != "TIFF" and (search_exif or "exif" in header.info)
            is_transposed = has_exif and header.getexif().get(ExifTags.Base.Orientation, 1) > 4
    except PillowImage.DecompressionBombError:
        validate_size(path, (MAX_PIXELS, 2))  # raises: Pillow's limit exceeds MAX_PIXELS
    except OSError:
        raise InputError(f"{path} is not an image. Replace it with an intact copy.") from None
    return header.size[::-1] if is_transposed else header.size


def read_image(path: Path) -> Image:
    read_image_size(path, search_exif=False)  # enforces MAX_PIXELS
    return decode_image(path.read_bytes(), path)


def _remove_extra_files(files: list[Path]) -> list[Path]:
    """Removes duplicates of a frame, and images that are not part of the sequence."""
    directory, duplicates = files[0].parent, find_duplicates(files)
    for copy in list(duplicates)[:: len(duplicates) // COMPARED_DUPLICATE_COUNT + 1]:
        thumbnails = [resize_image(read_image(path), (32, 32)) for path in (copy, duplicates[copy])]
        if np.abs(np.subtract(*thumbnails, dtype=int)).mean() > MAX_DUPLICATE_DIFFERENCE:
            raise InputError(
                f"{directory}: {duplicates[copy].name} and {copy.name} have the same frame number "
                "and different content. Keep one image per frame."
            )
    if duplicates:
        copy, original = next(iter(duplicates.items()))
        report_diagnostic(
            "repaired",
            directory,
            f"{copy.name} duplicates {original.name}. Each frame is used once "
            f"(duplicates ignored: {len(duplicates)}).",
        )
    files = [path for path in files if path not in duplicates]
    if unrelated := find_unrelated_files(files):
        names = ", ".join(path.name for path in unrelated)
        report_diagnostic(
            "repaired", directory, f"ignored {names}: the name does not match the frames' pattern."
        )
    return [path for path in files if path not in unrelated]
