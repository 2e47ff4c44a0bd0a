import time

from sipcv.pipelines.photos.scoring.file_index import FileIndex


def test_file_index_ignores_events_of_system_files(tmp_path):
    index = FileIndex([tmp_path], [])
    index.apply_changes(set())
    paths = [tmp_path / name for name in ("a.jpg", ".a.jpg.Xy3Zq9", ".trashed-1732900000-b.jpg")]
    for path in paths:
        path.touch()
    index.apply_changes({str(path.resolve()) for path in paths})
    time.sleep(0.2)
    index.apply_changes(set())
    assert [entry.path for entry in index.iter_entries()] == [str(paths[0])]
