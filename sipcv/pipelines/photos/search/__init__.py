"""Searching an index for copies of photos: the public function, its rows and its page."""
