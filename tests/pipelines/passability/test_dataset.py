import numpy as np
import pytest

from sipcv.pipelines.passability.dataset import RouteDataset


def make_dataset(image_count, group):
    """Return two cases on each image. Odd images have blocked routes."""
    indices = np.arange(2 * image_count) % image_count
    groups = np.full(len(indices), group, object)
    lines = [[np.zeros((2, 2))]] * len(indices)
    return RouteDataset([f"{index}.jpg" for index in indices], lines, indices % 2.0, groups, groups)


def test_assign_image_groups_groups_routes_of_one_image():
    first_groups, second_groups = np.split(make_dataset(10, "").assign_image_groups().groups, 2)

    assert first_groups.tolist() == second_groups.tolist()
    assert len(set(first_groups)) == 10


@pytest.mark.parametrize(("image_count", "group"), [(10, "flight 1"), (9, "")])
def test_assign_image_groups_with_declared_groups_or_few_images_changes_nothing(image_count, group):
    assert set(make_dataset(image_count, group).assign_image_groups().groups) == {group}
