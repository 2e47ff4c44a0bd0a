"""SIFT (Lowe 2004; Rey-Otero and Delbracio 2014) with OpenCV's parameters. It shares no code with SURF."""
