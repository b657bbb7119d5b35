import math

import numpy as np
import torch

from napari_gnnseg.models.heads.map_net import FOREGROUND, SIZE, UNIT_DIAMETER
from napari_gnnseg.models.heads.object_net import TO_CENTRE
from napari_gnnseg.training.labelled import UNKNOWN
from napari_gnnseg.training.maps import map_loss


def gradient(maps, labels, **options):
    maps = maps.clone().requires_grad_()
    map_loss(maps, labels, torch.zeros(labels.shape), **options).backward()
    return maps.grad[0]


def square(ground):
    labels = torch.full((1, 24, 24), ground)
    labels[:, 4:9, 4:9] = 1
    return labels


def test_each_pixel_is_drawn_to_the_size_and_the_centre_of_its_object():
    maps, diameter = torch.zeros(1, 7, 24, 24), 2 * math.sqrt(25 / math.pi)
    for factor in (0.95, 1.05):
        maps[:, SIZE] = math.log(factor * diameter / UNIT_DIAMETER)
        assert gradient(maps, square(0))[SIZE, 5, 5].sign() == np.sign(factor - 1)
    assert gradient(maps, square(0))[TO_CENTRE].abs().max() > 1e-4
    maps[0, TO_CENTRE] = torch.from_numpy(6 - np.indices((24, 24))) / UNIT_DIAMETER
    assert gradient(maps, square(0))[TO_CENTRE].abs().max() < 1e-7


def test_unknown_pixels_follow_the_teacher_and_are_otherwise_left_alone():
    for count in (5, 7):
        maps = torch.zeros(1, count, 24, 24)
        assert not gradient(maps, square(UNKNOWN))[:, 16, 16].any()
        taught = gradient(maps, square(UNKNOWN), taught=maps + 2)
        assert taught[FOREGROUND, 16, 16] < 0
        assert taught[FOREGROUND, 6, 9] > 0, "The rim of a painted object is background."
    assert (taught[:, 16, 16] < 0).all()
