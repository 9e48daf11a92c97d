import numpy as np

from mvbev.geometry.grid import Area, Floor, Grid


def test_wildtrack_grid_matches_the_paper():
    grid = Grid.covering(Area(x=(-3, 9), y=(-9, 27)), 0.1)
    assert grid.voxels().shape == (360, 120, 4, 3)
    np.testing.assert_allclose(grid.voxels()[2, 1, 3], (0.15, 0.25, 1.75))
    np.testing.assert_allclose(grid.cells_from_metres(np.array([0.15, 0.25])), (1, 2))


def test_a_grid_covers_an_area_that_its_cells_do_not_divide():
    assert Grid.covering(Area(x=(0, 1.05), y=(0.1, 0.4)), 0.1) == Grid(0.1, columns=11, rows=3)


def test_expand_preserves_ignored_polygons():
    floor = Floor((0, 4), (0, 4))
    floor.ignored = (np.array([[1, 1], [3, 1], [2, 3]]),)
    assert floor.expand(1).contains(np.array([[2, 2], [-0.5, 0]])).tolist() == [False, True]
