import pytest

from sipcv.networks.weights import resolve_weights_directory

pytestmark = pytest.mark.extras


def test_failed_download_reports_its_cause_in_one_line(monkeypatch):
    def download_snapshot(name, local_files_only, **options):
        raise FileNotFoundError("not cached") if local_files_only else OverflowError("timeout\ntoo large")

    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "snapshot_download", download_snapshot)
    with pytest.raises(ValueError, match=r"\(OverflowError: timeout too large\).*hf download example/model"):
        resolve_weights_directory("example/model")


def test_repository_without_safetensors_reports_missing_file(monkeypatch, tmp_path):
    monkeypatch.setattr(pytest.importorskip("huggingface_hub"), "snapshot_download", lambda *_, **__: tmp_path)
    with pytest.raises(ValueError, match=r"has no model\.safetensors"):
        resolve_weights_directory("example/model")
