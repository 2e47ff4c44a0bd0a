"""Small index files, and an oracle for their content."""

from helpers import make_texture, save_image

import sipcv

_PHOTO_SIZE = (240, 320)


def make_photo(seed):
    return make_texture(seed, *_PHOTO_SIZE)


def save_photos(directory, seeds):
    return [save_image(directory / f"{seed}.png", make_photo(seed)) for seed in seeds]


def search_names(index_path, seeds):
    """Return the names of all matches of each photo."""
    index = sipcv.load_index(index_path)
    return [[match.name for match in index.search(make_photo(seed))] for seed in seeds]


def to_expected_names(paths):
    return [[str(path)] for path in paths]
