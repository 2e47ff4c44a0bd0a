"""Training on the annotations that the review page exports."""

import shutil

from helpers import invoke_cli, make_scene, save_image

from sipcv.io.files.discovery import compute_content_digest


def test_train_finds_moved_photo_and_skips_deleted_or_replaced_photos(photos, tmp_path):
    lines = ["file,photo_id,flood"]
    for index in range(4):
        path = str(photos / f"{index}.jpg")
        lines.append(f"{path},{compute_content_digest(path)},{index % 2}")
    (tmp_path / "marks.csv").write_text("\n".join(lines))
    shutil.move(photos / "1.jpg", tmp_path / "1.jpg")
    (photos / "2.jpg").unlink()
    save_image(photos / "3.jpg", make_scene(9))
    result = invoke_cli("train", tmp_path / "marks.csv", "--start-from", "classical", "-o", tmp_path / "model.npz")
    assert "Skipped 2 marked" in result.stderr
    assert "1 yes and 1 no" in result.stderr
