"""Detect edges, build a pyramid and show the spiral order of a SpiralImage.

python examples/spiral_edges.py OUTPUT.png
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from samples import TEMPLE

from sipcv import sip

image = sip.SpiralImage.from_array(TEMPLE[40:283, 80:323].mean(axis=2))
vector = image.to_vector()
vector[len(vector) // 3 :] = np.nan
panels = {
    "The first third of the vector": sip.from_spiral(vector),
    "Edges": np.hypot(*sip.sobel(sip.gaussian(image, 1))),
    "The mean of each 81 values": sip.pyramid(image)[2].to_array(),
}

figure = Figure((9, 3.3), layout="constrained")
for axes, (title, values) in zip(figure.subplots(1, 3), panels.items(), strict=True):
    axes.imshow(values, cmap="gray")
    axes.set(title=title, xticks=[], yticks=[])
figure.savefig(sys.argv[1], dpi=80)
