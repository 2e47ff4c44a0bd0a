"""Reading labelled clips and their class hierarchy."""

import pytest

from sipcv.pipelines.clips.dataset import read_clips


@pytest.mark.parametrize(
    "text",
    [
        'aaaaaaaaaaa_000030.mp4,"people, talking"\n-bbbbbbbbbb_000007.mp4,hail\nccccccccccc_000000.mp4,thunder',
        'aaaaaaaaaaa,30,"people, talking",train\n-bbbbbbbbbb,7,hail,train\nccccccccccc,0,thunder,train',
    ],
)
def test_read_clips_with_vggsound_list_skips_other_classes_and_missing_videos(tmp_path, text):
    (tmp_path / "list.csv").write_text(text)
    (tmp_path / "videos").mkdir()
    for name in ("aaaaaaaaaaa_000030.mp4", "-bbbbbbbbbb_000007.mp4"):
        (tmp_path / "videos" / name).touch()
    clips, hierarchy = read_clips(tmp_path / "list.csv", tmp_path / "videos", None, "train")
    assert clips.fine.tolist() == ["hail"]
    assert hierarchy["hail"] == "natural disasters"
    assert len(hierarchy) == 12
    assert len(set(hierarchy.values())) == 3


def test_read_clips_with_two_coarse_classes_for_one_fine_class_raises(tmp_path):
    (tmp_path / "labels.csv").write_text("file,coarse,fine\na,wet,rain\nb,dry,Rain")
    with pytest.raises(ValueError, match=r"exactly one coarse class: row 3"):
        read_clips(tmp_path / "labels.csv", None, None, "train")
