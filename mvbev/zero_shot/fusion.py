"""Fuses each camera's boxes into people's floor positions and heights."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import expit

from mvbev.geometry.assignment import find_neighbours
from mvbev.geometry.cameras import Camera
from mvbev.geometry.grid import Area
from mvbev.geometry.people import locate_bodies
from mvbev.records import Detections
from mvbev.tracking.motion import normalize_rows
from mvbev.zero_shot.box_likelihood import ScoredBoxes, View
from mvbev.zero_shot.embedding import EMBEDDING_SIZE
from mvbev.zero_shot.options import FusionOptions
from mvbev.zero_shot.people import People, find_conflict_groups
from mvbev.zero_shot.site_statistics import SiteStatistics

Views = dict[int, View]  # by camera index; without the cameras that have no frame


class Fusion:
    """For one sequence, in constant memory. `cameras` may be replaced between steps."""

    def __init__(
        self,
        cameras: Sequence[Camera],
        area: Area,
        options: FusionOptions = FusionOptions(),  # noqa: B008
    ) -> None:
        self.cameras, self._area, self.options = cameras, area, options
        # States are relative to the area's corner, for precision in map coordinates.
        self._search_area = Area(*((0, x) for x in area.extent)).expand(options.margin_m)
        self._statistics = SiteStatistics(self._search_area, len(cameras), options)
        self.box_indices = np.zeros((0, len(cameras)), int)  # of the last detections; -1 for none
        self._id_count = 0
        self._previous: tuple[float, People, np.ndarray] | None = None

    def __call__(
        self,
        boxes: Sequence[ScoredBoxes | None],
        time: float | None = None,
        frame_times: Sequence[float] | None = None,
        embeddings: Sequence[Float[np.ndarray, "n d"] | None] | None = None,
    ) -> Detections:
        """`boxes` is None for a camera with no frame. With a `time`, the last step is a prior."""
        views = {
            index: self._create_view(
                index,
                view_boxes,
                embeddings[index] if embeddings else None,
                frame_times[index] - time if frame_times and time is not None else 0,
            )
            for index, view_boxes in enumerate(boxes)
            if view_boxes is not None
        }
        people = self._remove_unlikely(self._continue_people(time, views))
        people = People.concatenate([people, *self._find_new_people(people, views)])
        self._match_views(people, views)
        people = self._remove_unlikely(people)

        evidence, is_new = self._compute_evidence(people), people.ids < 0
        people.ids[is_new] = self._id_count + np.arange(is_new.sum())
        self._id_count += is_new.sum()
        step_embeddings = self._pool_embeddings(people, views)
        changes = self.options.embedding_gain * (step_embeddings - people.embeddings)
        people.embeddings = normalize_rows(people.embeddings + changes)
        self._statistics.add_people(people, evidence)
        self._previous = None if time is None else (time, people, evidence)

        positions = people.means[:, :2] + self._area.corner
        is_reported = people.has_box.any(1) & self._area.contains(positions)
        self.box_indices = people.box_indices[is_reported]
        # With one box, distance and height are confounded, and their errors last over many steps.
        is_triangulated = people.has_box.sum(1) > 1
        ratios = np.where(is_triangulated, 1, self.options.single_box_variance_ratio)
        return Detections(
            positions,
            expit(evidence / self.options.evidence_per_logit),
            step_embeddings if embeddings else positions[:, :0],
            heights=np.where(is_triangulated, people.means[:, 2], np.nan),
            position_covariances=people.compute_covariances()[:, :2, :2] * ratios[:, None, None],
            is_at_view_edge=self._is_at_view_edge(people, views),
            tracklet_ids=people.ids,
        ).where(is_reported)

    def _create_view(
        self, index: int, boxes: ScoredBoxes, embeddings: np.ndarray | None, delay_s: float
    ) -> View:
        statistics = self._statistics
        if embeddings is None:
            embeddings = np.zeros((len(boxes), EMBEDDING_SIZE))
        return View(
            self.cameras[index].shift_origin(self._area.corner),
            boxes,
            statistics.standardize_embeddings(index, embeddings),
            delay_s,
            statistics.box_stds[index],
            statistics.box_biases[index],
            self.options,
        )

    def _pool_embeddings(self, people: People, views: Views) -> Float[np.ndarray, "people d"]:
        is_clear = people.is_clear(self.options)
        sums = np.zeros_like(people.embeddings)
        for index, view in views.items():
            rows = is_clear[:, index]
            sums[rows] += view.embeddings[people.box_indices[rows, index]]
        return normalize_rows(sums)

    def _is_at_view_edge(self, people: People, views: Views) -> Bool[np.ndarray, "people"]:
        """Returns whether a short step would take each person's centre out of every view."""
        directions = np.array([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]])
        points = people.means[:, None, :3] * (1, 1, 0.5) + self.options.edge_margin_m * directions
        is_visible = np.zeros(points.shape[:2], bool)
        for view in views.values():
            is_visible |= view.camera.project(points)[1]
        return ~is_visible.all(1)

    def _continue_people(self, time: float | None, views: Views) -> People:
        """Matches the views in both orders. People in conflict keep their likelier result."""
        results = [self._predict_people(time) for _ in range(2)]
        orders = views, dict(reversed(views.items()))
        for people, ordered_views in zip(results, orders, strict=True):
            for _ in range(2):
                self._match_views(people, ordered_views)
        first, second = (self._compute_evidence(x).clip(self.options.min_evidence) for x in results)
        groups = find_conflict_groups(*(x.box_indices for x in results))
        is_second = np.bincount(groups, second - first)[groups] > 0
        return People.concatenate(results).select(np.arange(len(groups)) + len(groups) * is_second)

    def _predict_people(self, time: float | None) -> People:
        options, view_count = self.options, len(self.cameras)
        if time is None or not self._previous or time - self._previous[0] > options.prior_timeout_s:
            return People.create(np.zeros((0, 5)), np.zeros((0, 5, 5)), np.zeros(0), view_count)
        previous_time, people, evidence = self._previous
        dt = time - previous_time
        transition, noise = np.eye(5) + dt * np.eye(5, k=3), np.zeros((5, 5))
        noise[np.ix_((0, 1, 3, 4), (0, 1, 3, 4))] = options.process_std_mps**2 * np.kron(
            [[dt**3 / 3, dt**2 / 2], [dt**2 / 2, dt]], np.eye(2)
        )
        noise[2, 2] = options.height_process_std_m**2 * dt
        predicted = People.create(
            people.means @ transition.T,
            transition @ people.compute_covariances() @ transition.T + noise,
            evidence.clip(options.min_evidence, options.max_prior_evidence),
            view_count,
        )
        predicted.ids, predicted.embeddings = people.ids, people.embeddings
        return predicted

    def _match_views(
        self, people: People, views: Views, used_indices: Int[np.ndarray, "n views"] | None = None
    ) -> None:
        """Reassigns each view's boxes in turn. With `used_indices`, `people` share the others."""
        options = self.options
        for index, view in views.items() if len(people.means) else ():
            comparison = view.compare_boxes(people.means, people.embeddings)
            rates = self._statistics.get_detection_rates(index, people.means[:, :2])
            people.exposures[:, index] = comparison.exposures
            people.miss_costs[:, index] = -np.log1p(-rates * comparison.exposures)
            if used_indices is None:
                people.match_boxes(index, comparison, slice(None), True, options)
            else:
                is_unused = ~np.isin(comparison.columns, used_indices[:, index])
                people.match_boxes(index, comparison, is_unused, False, options)

    def _find_new_people(self, people: People, views: Views) -> list[People]:
        """Proposes people for each unused box, and greedily selects those with distinct boxes."""
        groups = []
        for index, view in views.items():
            columns = np.setdiff1d(np.arange(len(view.boxes)), people.box_indices[:, index])
            if len(columns):
                groups.append(self._propose_people(index, view, columns))
        if not groups:
            return []
        proposals = People.concatenate(groups)
        self._match_views(proposals, views, people.box_indices)
        evidence = proposals.compute_evidence(self.options)
        selected_rows, used_boxes = [], set[tuple[int, int]]()
        rows = np.flatnonzero(self._is_plausible(proposals, evidence))
        for row in rows[np.argsort(-evidence[rows])]:
            boxes = {x for x in enumerate(proposals.box_indices[row].tolist()) if x[1] >= 0}
            if len(boxes - used_boxes) > len(boxes) / 2:
                selected_rows.append(row)
                used_boxes |= boxes
        return [proposals.select(np.array(selected_rows, int))]

    def _propose_people(self, index: int, view: View, columns: Int[np.ndarray, "n"]) -> People:
        """Returns a typical and a short person for each of the boxes `columns`."""
        options = self.options
        heights, height_stds, costs = np.repeat(
            [
                (self._statistics.height_m, options.short_height_m),
                (options.height_std_m, options.short_height_std_m),
                (0, options.short_cost),
            ],
            len(columns),
            axis=1,
        )
        columns = np.tile(columns, 2)
        positions = locate_bodies(view.camera, view.boxes[columns, :4], heights)
        stds = np.tile(
            [options.position_std_m] * 3 + [options.speed_std_mps] * 2, (len(columns), 1)
        )
        stds[:, 2] = height_stds
        means = np.c_[positions, heights, np.zeros_like(positions)]
        people = People.create(means, stds[..., None] ** 2 * np.eye(5), -costs, len(self.cameras))
        comparison = view.compare_boxes(means, people.embeddings)
        is_own_box = comparison.columns == columns[comparison.rows]
        people.miss_costs[:, index] = np.inf  # forces the match, until all views are compared
        people.match_boxes(index, comparison, is_own_box, False, options)
        is_inside = self._search_area.contains(people.means[:, :2])
        return people.select(is_inside & people.has_box[:, index])

    def _compute_evidence(self, people: People) -> Float[np.ndarray, "people"]:
        """Includes the cost of overlapping a more likely person."""
        options, positions = self.options, people.means[:, :2]
        evidence = people.compute_evidence(options)
        radii = np.full(len(positions), options.min_distance_m)
        rows, others = find_neighbours(positions, positions, radii)
        overlaps = 1 - np.hypot(*(positions[rows] - positions[others]).T) / options.min_distance_m
        overlaps *= evidence[rows] < evidence[others]
        return evidence - options.overlap_cost * np.bincount(rows, overlaps, len(positions))

    def _is_plausible(
        self, people: People, evidence: Float[np.ndarray, "people"]
    ) -> Bool[np.ndarray, "people"]:
        # Someone whom only one camera detects is followed, to learn that a wall hides them.
        return (evidence > self.options.min_evidence) | people.has_clear_match(self.options)

    def _remove_unlikely(self, people: People) -> People:
        is_kept = self._is_plausible(people, self._compute_evidence(people))
        is_kept &= self._search_area.contains(people.means[:, :2])
        is_located = people.compute_covariances()[:, 0, 0] < self.options.max_position_std_m**2
        is_kept &= is_located | people.has_box.any(1)
        return people.select(is_kept)
