"""What users are told about their cameras' calibrations, clocks and moves."""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from mvbev.diagnostics import report_diagnostic
from mvbev.errors import InputError
from mvbev.geometry.cameras import Camera
from mvbev.scenes.scene import Scene
from mvbev.self_calibration.association import measure_agreements
from mvbev.self_calibration.clocks import MAX_OFFSET_S
from mvbev.self_calibration.moves import Change
from mvbev.self_calibration.single_view import has_consistent_heights
from mvbev.self_calibration.views import View
from mvbev.self_calibration.world_frame import Scale
from mvbev.zero_shot.detector import NO_AGREEMENT_MESSAGE

MIN_AGREEMENT, POOR_AGREEMENT = 0.15, 0.35
MIN_BOX_COUNT = 100  # of a camera, below which the lack of people is blamed
MANUAL_HINT = "or click its floor_points in the page that mvbev.preview writes."


def make_too_few_people_error(scene: Scene) -> InputError:
    return InputError(
        f"{scene.path}: no person was detected, or too few who walk, so the calibration or area "
        "that is missing cannot be estimated. Record people who walk across the floor for a "
        "minute, visible from head to foot, or calibrate with mvbev.preview."
    )


def report_unplaced_cameras(scene: Scene, views: Sequence[View], rig: Sequence[View]) -> None:
    placed_indices = {view.source_index for view in rig}
    for view in views:
        if view.source_index in placed_indices:
            continue
        if len(view.boxes) < MIN_BOX_COUNT:
            cause = (
                f"it has only {len(view.boxes)} boxes of people. Record more people walking "
                "through its view,"
            )
        else:
            cause = (
                "too few of its people match another camera's. Let people walk all over the floor "
                "that it shares with one, set its offset if it started over "
                f"{MAX_OFFSET_S} s apart,"
            )
        report_diagnostic(
            "skipped",
            f"camera {scene.sources[view.source_index].name}",
            f"it cannot be placed, and is not used: {cause} {MANUAL_HINT}",
        )


def describe_calibration(scene: Scene, rig: Sequence[View], scale: Scale | None) -> str:
    """`scale` is None if calibrated cameras anchor the rig. Returns "" if none was added."""
    indices = sorted({view.source_index for view in rig if not view.is_pose_known})
    if not indices:
        return ""
    names = [scene.sources[index].name for index in indices]
    sentences = [f"Calibrated from the people who walk past: {', '.join(names)}."]
    if scale:
        sentences += [scale.description, f"The origin is below {names[0]}, which faces along y."]
    if scale and len(names) == 1:
        sentences.append(
            "No second camera confirms the result, and distances away from the camera may be a "
            "quarter off."
        )
    if scale and (scene.area or scene.zones or scene.lines or scene.ignore):
        sentences.append(
            "The area is estimated too, and any zones and lines are read in these coordinates."
        )
    return " ".join(sentences)


def report_clocks(original: Scene, scene: Scene) -> None:
    offsets_s = {source.name: source.offset_s for source in original.sources}
    for source in scene.sources:
        if delay_s := source.offset_s - offsets_s[source.name]:
            report_diagnostic(
                "repaired",
                f"camera {source.name}",
                f"it started {abs(delay_s):.2f} s {'late' if delay_s > 0 else 'early'}, so its "
                f"clock is corrected with offset: {source.offset_s:.10g}.",
            )


def report_clock_changes(scene: Scene, changes: Sequence[Change]) -> None:
    for view, new_view, mask, _ in changes:
        start_s, end_s = view.step_times[mask][[0, -1]]
        report_diagnostic(
            "note",
            f"camera {scene.sources[view.source_index].name}",
            f"its clock differs by {new_view.offset_s - view.offset_s:.2f} s from {start_s:.1f} to "
            f"{end_s:.1f} s, as after lost frames or drift. A camera has one offset, so track that "
            "time separately, with --start and --end.",
        )


def report_moves(original: Scene, scene: Scene) -> None:
    given_cameras = {source.name: source.camera for source in original.sources}
    for source in scene.sources:
        name, given, camera = f"camera {source.name}", given_cameras[source.name], source.camera
        assert camera
        if given and camera is not given:
            report_diagnostic(
                "repaired",
                name,
                f"at the start it differs from its calibration by {_describe_move(given, camera)}."
                " It is calibrated again from the people in view.",
            )
        for time, moved_camera in source.moves:
            report_diagnostic(
                "repaired",
                name,
                f"it moved at {time:.0f} s, by {_describe_move(camera, moved_camera)}, and is "
                "calibrated again from then on.",
            )
            camera = moved_camera


def has_poor_agreement(views: Sequence[View]) -> bool:
    return any(x.compute_mean() < POOR_AGREEMENT for x in measure_agreements(views))


def check_agreements(scene: Scene, rig: Sequence[View]) -> None:
    """Cameras that a wall separates never agree either, but each sees people of one height."""
    values = np.array([source.agreement for source in scene.sources], float)
    never_agree = np.isfinite(values).any() and np.nanmax(values) < MIN_AGREEMENT
    if never_agree and not all(has_consistent_heights(view) for view in rig if len(view.boxes)):
        raise InputError(f"{scene.path}: {NO_AGREEMENT_MESSAGE}")
    for source in itertools.compress(scene.sources, values < POOR_AGREEMENT):
        report_diagnostic(
            "note",
            f"camera {source.name}",
            f"its agreement with the other cameras is only {source.agreement:.2f}, and no other "
            "pose or clock offset fits better. Unless walls separate them, check its lens and "
            "its offset with mvbev.preview.",
        )


def _describe_move(old: Camera, new: Camera) -> str:
    rotation = Rotation.from_matrix(new.camera_from_world[:, :3] @ old.camera_from_world[:, :3].T)
    distance_m = np.linalg.norm(new.centre - old.centre)
    return f"{np.degrees(rotation.magnitude()):.1f} degrees and {distance_m:.2f} m"
