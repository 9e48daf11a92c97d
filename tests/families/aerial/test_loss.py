import jax
import numpy as np
import pytest

from mvbev.families.aerial.loss import compute_vehicle_losses
from mvbev.families.aerial.network import VehicleMaps, decode_detections
from mvbev.geometry import oriented
from mvbev.geometry.boxes import make_boxes
from mvbev.models.losses import VehicleTargets

compute_losses = jax.jit(compute_vehicle_losses)


def make_exact_maps(centre, shape):
    """Returns maps in which every cell predicts this vehicle, and the vehicle's box."""
    ones = np.ones((20, 20, 1))
    sizes = np.r_[oriented.compute_hull_sizes(shape[None])[0], shape[1:]]
    values = (
        centre,
        np.log(sizes),
        oriented.make_unit_vectors(2 * shape[0]),
        9 * oriented.make_unit_vectors(shape[0]),
    )
    return VehicleMaps(np.full((20, 20), -9.0), *(ones * value for value in values)), make_boxes(
        centre, sizes[:2]
    )


@pytest.mark.parametrize("heading", [0, 100, 225, 359])
def test_zero_loss_maps_decode_to_exactly_one_vehicle(heading):
    shape = np.array([heading, 60, 16.0])
    maps, box = make_exact_maps(np.array([41.0, 38]), shape)
    maps.logits[10, 10] = 9
    true_mask = np.ones(1, bool)
    assert (
        sum(
            compute_vehicle_losses(
                maps, VehicleTargets(true_mask, box[None], shape[None], true_mask)
            ).values()
        )
        < 0.01
    )
    reversed_targets = VehicleTargets(true_mask, box[None], shape[None] + [180, 0, 0], true_mask)
    assert compute_losses(maps, reversed_targets)["front"] == pytest.approx(18, abs=0.01)
    assert compute_losses(maps, reversed_targets._replace(directed=~true_mask))["front"] == 0

    maps.logits[7, 7] = 5  # a second peak on the same truck
    detections = decode_detections(maps, 0.5)
    np.testing.assert_allclose(
        np.c_[detections.places, detections.shapes], [[*box, *shape]], atol=1e-6
    )
