"""Write a seeded data set for copy detection: photos to index, edited copies, and absent queries.

python -m benchmarks.accuracy.copies_dataset {tuning,test} OUTPUT_DIRECTORY MANIFEST.csv...

Each manifest has the columns ``file, split, source, group``. The output is ``indexed.txt``, with one path a line, and
``queries.csv``, with ``file, kind, expected``. ``expected`` is the indexed original, and empty for an absent query.
The tuning and test sets share no photo, group, seed, word or font. Needs the DejaVu and Liberation fonts.
"""

import csv
import random
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from benchmarks.accuracy.copies_edits import EDITS, build_collage, crop_moderately
from benchmarks.accuracy.copies_graphics import TEMPLATES, Style

# Collections whose photos were taken independently, so that a photo outside the index rarely has a copy inside it.
INDEPENDENT_SOURCES = {"coco", "coco_sample", "nips17_flickr", "imagenet_1k", "atlantis"}
# Disaster posts have real banners and templates, but also real copies that the `group` column misses.
POST_SOURCES = {"aidr", "crisismmd", "dmd", "crisis_rest", "sandy_tweets"}
TUNING_POOL_SIZE = 3000
INDEX_NAME = "photos.sipcv-index"
# For each sharing level, the templates of each type and the indexed photos that have each template.
SHARING_LEVELS = {"many": (2, 20), "one": (10, 1)}


@dataclass(frozen=True)
class Photo:
    path: Path
    split: str
    source: str
    group: str


@dataclass(frozen=True)
class Settings:
    name: str
    indexed_count: int
    queries_per_edit: int
    queries_per_template_kind: int
    queries_per_plain_kind: int
    font_names: list[str]
    words: str

    def create_style(self, *key):
        return Style(repr((self.name, *key)), self.font_names, self.words.split())


TUNING = Settings(
    name="tuning",
    indexed_count=1500,
    queries_per_edit=30,
    queries_per_template_kind=20,
    queries_per_plain_kind=50,
    font_names=[f"DejaVu{name}.ttf" for name in ("Sans", "Sans-Bold", "Serif-Bold", "SansMono-Bold")],
    words="breaking news flood river rises city under water pray for us share this now rescue teams arrive bridge "
    "closed live update heavy rain warning thousands flee homes today unbelievable scenes north district",
)
TEST = Settings(
    name="test",
    indexed_count=10_000,
    queries_per_edit=60,
    queries_per_template_kind=40,
    queries_per_plain_kind=100,
    font_names=[f"Liberation{name}.ttf" for name in ("Sans-Regular", "Sans-Bold", "Serif-Bold", "Sans-BoldItalic")],
    words="exclusive storm surge hits coast dam bursts village cut off please help emergency declared army deployed "
    "roads submerged watch video monsoon toll climbs evacuation ordered tonight shocking footage valley alert",
)


def read_photos(manifest_paths):
    photos = []
    for manifest_path in sorted(manifest_paths, key=lambda path: path.name):
        with manifest_path.open(encoding="utf-8", newline="") as stream:
            for row in csv.DictReader(stream):
                photos.append(Photo(manifest_path.parent / row["file"], row["split"], row["source"], row["group"]))
    return photos


def select_pool(photos, settings):
    """Return the photos that ``settings`` may use, shuffled. The tuning pool is whole groups of the train split."""
    generator = random.Random(0)
    train_groups = sorted({photo.group for photo in photos if photo.split == "train"})
    tuning_groups = set(generator.sample(train_groups, TUNING_POOL_SIZE))
    pool = [photo for photo in photos if (photo.group in tuning_groups) == (settings is TUNING)]
    generator.shuffle(pool)
    return pool


def read_photo(photo):
    return Image.open(photo.path).convert("RGB")


class DatasetWriter:
    """Assigns each photo of a pool to at most one role, and writes the edited files."""

    def __init__(self, pool, settings, output_directory):
        self.settings = settings
        self.output_directory = output_directory
        self.unused_photos = list(pool)
        self.group_sizes = Counter(photo.group for photo in pool)
        self.indexed_paths = []
        self.queries = []

    def take_photo(self, sources=None):
        """Remove and return the next photo of ``sources`` that is alone in its group."""
        for index, photo in enumerate(self.unused_photos):
            if self.group_sizes[photo.group] == 1 and (sources is None or photo.source in sources):
                return self.unused_photos.pop(index)
        raise ValueError(f"the manifests have too few photos of sources={sources}")

    def take_original(self):
        """Index the next photo, whatever its content, and return it."""
        photo = self.take_photo()
        self.indexed_paths.append(photo.path)
        return photo

    def save_image(self, image, directory_name, number):
        path = self.output_directory / directory_name / f"{number:05}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, quality=self.settings.create_style(directory_name, number).randint(65, 90))
        return path

    def add_query(self, image, kind, expected=""):
        self.queries.append((self.save_image(image, "queries", len(self.queries)), kind, expected))

    def apply_template(self, image, template_type, level, number):
        template_count, _ = SHARING_LEVELS[level]
        style = self.settings.create_style(template_type, level, number % template_count)
        return TEMPLATES[template_type](image, style)

    def add_copies(self):
        for kind, edits in EDITS.items():
            for number in range(self.settings.queries_per_edit):
                photo = self.take_original()
                style = self.settings.create_style(kind, number)
                image = read_photo(photo)
                for edit in edits:
                    image = edit(image, style)
                self.add_query(image, kind, photo.path)

    def add_collages(self):
        other_photos = [self.take_photo(INDEPENDENT_SOURCES) for _ in range(30)]
        for number in range(self.settings.queries_per_edit):
            photo = self.take_original()
            style = self.settings.create_style("collage", number)
            other_images = [read_photo(other_photo) for other_photo in style.sample(other_photos, 3)]
            self.add_query(build_collage(read_photo(photo), style, other_images), "collage", photo.path)

    def add_templated_copies(self):
        """Add cropped copies under a template that many other indexed photos have."""
        for number in range(self.settings.queries_per_edit):
            photo = self.take_original()
            image = crop_moderately(read_photo(photo), self.settings.create_style("template", number))
            template_type = list(TEMPLATES)[number % len(TEMPLATES)]
            self.add_query(self.apply_template(image, template_type, "many", number), "crop + template", photo.path)

    def add_absent_queries(self):
        for kind, sources in (("unrelated photo", INDEPENDENT_SOURCES), ("unrelated post", POST_SOURCES)):
            for _ in range(self.settings.queries_per_plain_kind):
                self.add_query(read_photo(self.take_photo(sources)), kind)
        for template_type in TEMPLATES:
            for level in SHARING_LEVELS:
                for number in range(self.settings.queries_per_template_kind):
                    image = read_photo(self.take_photo(INDEPENDENT_SOURCES))
                    image = self.apply_template(image, template_type, level, number)
                    self.add_query(image, f"{template_type} shared with {level}")

    def add_templated_distractors(self):
        for template_type in TEMPLATES:
            for level, (template_count, photos_per_template) in SHARING_LEVELS.items():
                for number in range(template_count * photos_per_template):
                    image = self.apply_template(read_photo(self.take_photo()), template_type, level, number)
                    self.indexed_paths.append(self.save_image(image, "templated", len(self.indexed_paths)))

    def write_tables(self):
        """Complete the index with unused photos, and write ``indexed.txt`` and ``queries.csv``."""
        distractors = self.unused_photos[: self.settings.indexed_count - len(self.indexed_paths)]
        paths = self.indexed_paths + [photo.path for photo in distractors]
        # An original's position in the index must not favour it when scores are tied.
        self.settings.create_style("order").shuffle(paths)
        (self.output_directory / "indexed.txt").write_text("".join(f"{path}\n" for path in paths), encoding="utf-8")
        with (self.output_directory / "queries.csv").open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([("file", "kind", "expected"), *self.queries])


def read_dataset(directory):
    """Return the indexed paths, and the rows of ``queries.csv``."""
    indexed_paths = (directory / "indexed.txt").read_text(encoding="utf-8").splitlines()
    with (directory / "queries.csv").open(encoding="utf-8", newline="") as stream:
        return indexed_paths, list(csv.DictReader(stream))


def main(settings, output_directory, manifest_paths):
    writer = DatasetWriter(select_pool(read_photos(manifest_paths), settings), settings, output_directory)
    writer.add_copies()
    writer.add_collages()
    writer.add_templated_copies()
    writer.add_absent_queries()
    writer.add_templated_distractors()
    writer.write_tables()


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in ("tuning", "test"):
        raise SystemExit(__doc__)
    resolved_paths = [Path(argument).resolve() for argument in sys.argv[2:]]
    main(TUNING if sys.argv[1] == "tuning" else TEST, resolved_paths[0], resolved_paths[1:])
