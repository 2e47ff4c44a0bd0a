import os

from sipcv.io.files.discovery import find_files


def test_find_files_with_link_loops_overlaps_and_pipes_lists_each_file_once(tmp_path):
    for name in ("in/b.jpg", "in/z/c.jpg", "in/skipped/d.jpg", "out/e.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    root = tmp_path / "in"
    links = {"a": "z", "z/up": "..", "outside": "../out", "self.jpg": "self.jpg", "broken.jpg": "none"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe.jpg")

    entries = find_files([root, root / "z", root / "z/../b.jpg"], skip=[root / "skipped"])

    assert [(os.path.relpath(entry.path, root), bool(entry.error)) for entry in entries] == [
        ("b.jpg", False),
        ("broken.jpg", True),
        ("self.jpg", True),
        ("z/c.jpg", False),
        ("outside/e.jpg", False),
    ]
