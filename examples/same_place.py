"""Test whether two photos show the same place, such as one from before a flood and one from during it.

python examples/same_place.py OUTPUT.png [FIRST.jpg SECOND.jpg]
"""

import sys

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch
from samples import TEMPLE, add_flood_water

import sipcv
from sipcv import features

MAX_LINE_COUNT = 25

if len(sys.argv) == 4:
    photos = [sipcv.read_image(path, area=1_000_000) for path in sys.argv[2:]]
else:
    rotation_and_zoom = cv2.getRotationMatrix2D((250, 200), 8, 1.3)
    photos = [TEMPLE, add_flood_water(cv2.warpAffine(TEMPLE, rotation_and_zoom, (640, 427)))]

result = features.estimate_transform(*photos)
if result.is_reliable:
    print(f"{result.inlier_count} of {len(result.inliers)} matches are inliers: the same place.")
else:
    print(f"No match: {result.reason}.")

figure = Figure((9, 3.1), layout="constrained")
left_axes, right_axes = figure.subplots(1, 2)
for axes, photo in zip((left_axes, right_axes), photos, strict=True):
    axes.imshow(photo, cmap="gray")
    axes.set_axis_off()
inlier_indices = np.flatnonzero(result.inliers & result.is_reliable)
for index in np.random.default_rng(0).permutation(inlier_indices)[:MAX_LINE_COUNT]:
    start = result.source_points[index]
    end = result.target_points[index]
    line = ConnectionPatch(start, end, left_axes.transData, right_axes.transData, color="yellow", linewidth=0.7)
    figure.add_artist(line)
figure.savefig(sys.argv[1], dpi=90)
