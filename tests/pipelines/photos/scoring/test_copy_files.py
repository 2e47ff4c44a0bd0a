import os
from concurrent.futures import ThreadPoolExecutor

from sipcv.pipelines.photos.scoring.export import copy_files


def write_files(directory, contents):
    for name, text in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return [str(directory / name) for name in contents]


def test_copy_files_with_name_conflicts_copies_each_file_once(tmp_path):
    sources = write_files(tmp_path, {"1/a.jpg": "one", "2/a.jpg": "two", "3/a.jpg": "two", "3/a (2).jpg": "three"})
    output_directory = tmp_path / "out"
    write_files(output_directory, {"a.jpg": "existing"})
    assert copy_files(sources, output_directory)[1] == 4
    assert copy_files(sources[::-1], output_directory)[1] == 0
    assert sorted(path.read_text() for path in output_directory.iterdir()) == ["existing", "one", "three", "two", "two"]
    assert all(map(os.path.exists, sources))


def test_copy_files_in_concurrent_runs_uses_distinct_names(tmp_path):
    batches = []
    for run_index in range(4):
        names = [f"{run_index}-{index}" for index in range(40)]
        batches.append(write_files(tmp_path, {f"{name}/IMG.JPG": name for name in names}))
    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(lambda batch: copy_files(batch, tmp_path / "out")[1], batches)) == 160
    assert len({path.read_text() for path in (tmp_path / "out").iterdir()}) == 160
