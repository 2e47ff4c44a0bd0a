"""Plot a photo's visual words, and the regions that raised the default model's flood score.

python examples/why_this_score.py OUTPUT.png [PHOTO.jpg]
"""

import sys

import cv2
from matplotlib.figure import Figure
from samples import TEMPLE, add_flood_water

import sipcv
from sipcv import bow, features

photo = sipcv.read_image(sys.argv[2]) if len(sys.argv) == 3 else add_flood_water(TEMPLE)
score = sipcv.score(photo)[0]["flood"]
heat, _ = sipcv.heat_map(photo, "flood")
print(f"flood: {score:.2f}")

# The model has its own vocabulary. A small one, fitted to this photo, illustrates the method.
resized = cv2.resize(photo, heat.shape[::-1], interpolation=cv2.INTER_AREA)
keypoints, descriptors = features.colour_sipf(resized)
word_indices = bow.Vocabulary(6).fit(descriptors).predict(descriptors)

figure = Figure((9, 2.3), layout="constrained")
titles = "The photo, resized", "Its patches, by visual word", f"What raised the score to {score:.2f}"
for axes, title in zip(figure.subplots(1, 3), titles, strict=True):
    axes.imshow(resized, cmap="gray")
    axes.set(title=title, xticks=[], yticks=[])
figure.axes[1].scatter(keypoints["x"], keypoints["y"], c=word_indices, s=7, marker="s", cmap="tab10", vmax=9)
smoothed_heat = cv2.GaussianBlur(heat, None, 6)
colour_limit = abs(smoothed_heat).max()
figure.axes[2].imshow(smoothed_heat, cmap="RdBu_r", vmin=-colour_limit, vmax=colour_limit, alpha=0.75)
figure.savefig(sys.argv[1], dpi=100)
