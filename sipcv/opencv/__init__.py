"""Drop-in replacements for OpenCV classes: a program only has to change its imports.

Names, arguments and results follow OpenCV. Colour images are BGR, keypoints and matches are ``cv2.KeyPoint`` and
``cv2.DMatch`` objects, and the descriptors of an image without keypoints are None.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
