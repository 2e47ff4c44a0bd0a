import errno
import os
import shutil
from pathlib import Path

import pytest
from synthetic_models import build_model_file

from sipcv.pipelines import clips

pytestmark = pytest.mark.extras
STORED_DIRECTORY = Path(__file__).parents[2] / "stored" / "format1" / "described"


def test_classify_preserves_timeline_and_record_while_inbox_is_missing(tmp_path, monkeypatch):
    def raise_io_error(path):
        raise OSError(errno.EIO, "Input/output error")

    pytest.importorskip("torch")
    model = build_model_file(STORED_DIRECTORY / "mhsa.json.gz", tmp_path / "model.npz")
    inbox = tmp_path / "inbox"
    output = tmp_path / "timeline.csv"
    inbox.mkdir()
    shutil.copy(STORED_DIRECTORY / "a.mp4", inbox)
    clips.classify(inbox, model, output=output)
    timeline = output.read_bytes()

    (inbox / "a.mp4").rename(tmp_path / "a.mp4")
    assert not clips.classify(inbox, model, output=output)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="Input/output error"):
        patch.setattr(os, "scandir", raise_io_error)
        clips.classify(inbox, model, output=output)
    assert output.read_bytes() == timeline

    (tmp_path / "a.mp4").rename(inbox / "a.mp4")
    assert clips.classify(inbox, model, output=output).resumed == 1
