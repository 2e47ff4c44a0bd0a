"""Registration of two images: keypoint matches, a robust fit, patch tracking and verification."""
