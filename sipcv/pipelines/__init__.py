"""Whole jobs: each joins the file formats in `sipcv.io` to the array code."""
