import pytest
from index_files import make_photo, save_photos, search_names

import sipcv
from sipcv.pipelines import photos
from sipcv.retrieval import ImageIndex


def test_saved_index_loads_grows_and_saves_again(tmp_path):
    path = tmp_path / "a.sipcv-index"
    index = ImageIndex()
    sipcv.save_index(index, path)
    assert len(sipcv.load_index(path)) == 0
    index.add([make_photo(0), make_photo(1)], names=["río", "../b"])
    sipcv.save_index(index, path)
    loaded = sipcv.load_index(path)
    assert loaded.search(make_photo(1))[0].inlier_count == index.search(make_photo(1))[0].inlier_count
    loaded.add([make_photo(2)], names=["c"])
    assert len(sipcv.load_index(path)) == 2
    sipcv.save_index(loaded, path)
    assert search_names(path, range(4)) == [["río"], ["../b"], ["c"], []]


def test_unnamed_image_keeps_its_default_name(tmp_path):
    index = ImageIndex()
    index.add([make_photo(0)])
    sipcv.save_index(index, tmp_path / "a.sipcv-index")
    assert search_names(tmp_path / "a.sipcv-index", [0]) == [[index.search(make_photo(0))[0].name]]


def test_index_of_files_is_replaced_only_with_overwrite(tmp_path):
    path = tmp_path / "a.sipcv-index"
    photos.build_index(save_photos(tmp_path, [0]), path)
    with pytest.raises(sipcv.OptionError, match="pass `overwrite`"):
        sipcv.save_index(ImageIndex(), path)
    sipcv.save_index(ImageIndex(), path, overwrite=True)
    assert len(sipcv.load_index(path)) == 0
