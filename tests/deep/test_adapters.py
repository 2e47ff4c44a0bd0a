import numpy as np
import pandas as pd
import pytest
from helpers import CHINA, make_scene, require_weights, save_image
from numpy.testing import assert_array_equal
from PIL import Image
from sklearn.pipeline import make_pipeline

import sipcv
from sipcv import bow

torch = pytest.importorskip("torch")
from sipcv.deep import BackboneFeatures, Encode, ImageDataset, collate_descriptors  # noqa: E402
from sipcv.deep.backbones import Backbone  # noqa: E402

IMAGES = [make_scene(seed, seed % 2) for seed in range(12)]
LABELS = np.arange(12) % 2
RESNET = "timm/resnet50.a1_in1k"
SIGLIP = "google/siglip-base-patch16-224"


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_encode_in_data_loader_workers_matches_encoder(tmp_path, start_method):
    descriptor_sets = bow.Descriptors("dense_sipf").transform(IMAGES)
    encoder = bow.FisherVector(4).fit(descriptor_sets)
    paths = [save_image(tmp_path / f"{index}.png", image) for index, image in enumerate(IMAGES)]
    dataset = ImageDataset(paths, Encode("dense_sipf", encoder), labels=LABELS, read=sipcv.read_image)
    loader = torch.utils.data.DataLoader(dataset, 4, num_workers=2, multiprocessing_context=start_method)
    vectors, labels = zip(*loader, strict=True)
    assert_array_equal(torch.cat(vectors), encoder.transform(descriptor_sets))
    assert_array_equal(torch.cat(labels), LABELS)

    image_tensor = torch.tensor(IMAGES[0]).permute(2, 0, 1) / 255
    assert_array_equal(Encode()(image_tensor), descriptor_sets[0])


@pytest.mark.parametrize("index", [np.arange(12)[::-1], np.arange(100, 112), [7] * 12])
def test_image_dataset_reads_pandas_objects_by_position(index):
    table = pd.DataFrame({"file": [f"{number}.jpg" for number in range(12)], "flood": LABELS, "dry": 1 - LABELS}, index)
    dataset = ImageDataset(table["file"], str, labels=table["flood"])
    files, labels = next(iter(torch.utils.data.DataLoader(dataset, 12)))
    assert list(files) == table["file"].tolist()
    assert_array_equal(labels, LABELS)
    assert_array_equal(ImageDataset(table["file"], str, labels=table[["flood", "dry"]])[1][1], [1, 0])


@pytest.mark.parametrize("labels", [None, [1, 0, 1]])
def test_collate_descriptors_in_data_loader_pads_and_masks(tmp_path, labels):
    images = [IMAGES[0][:60], IMAGES[1], IMAGES[2][:5]]
    paths = [save_image(tmp_path / f"{index}.png", image) for index, image in enumerate(images)]
    expected_sets = [sipcv.features.dense_sipf(image)[1] for image in images]
    dataset = ImageDataset(paths, Encode("dense_sipf"), labels=labels)
    loader = torch.utils.data.DataLoader(dataset, 3, num_workers=1, collate_fn=collate_descriptors)
    ((descriptors, mask, *label_batches),) = loader
    assert descriptors.shape == (3, *expected_sets[1].shape)
    assert not mask[2].any()
    assert not descriptors[~mask].any()
    for padded, row_mask, expected in zip(descriptors, mask, expected_sets, strict=True):
        assert_array_equal(padded[row_mask], expected)
    assert [batch.tolist() for batch in label_batches] == ([] if labels is None else [labels])


def test_collate_descriptors_with_vectors_raises_value_error():
    with pytest.raises(ValueError, match=r"got shapes \(36,\)"):
        collate_descriptors([torch.ones(36), torch.ones(36)])


def test_backbone_features_in_svm_pipeline_embeds_each_image_once(monkeypatch):
    require_weights(RESNET)
    embedded_images = []
    compute_embedding = Backbone._compute_embedding

    def record_embedding(backbone, image):
        embedded_images.append(image)
        return compute_embedding(backbone, image)

    monkeypatch.setattr(Backbone, "_compute_embedding", record_embedding)
    pipeline = make_pipeline(BackboneFeatures(RESNET, side=96), bow.SVM())
    assert_array_equal(pipeline.fit(IMAGES[:8], LABELS[:8]).predict(IMAGES), LABELS)
    assert len(embedded_images) == len(IMAGES)


def test_backbone_features_with_siglip_matches_transformers():
    require_weights(SIGLIP)
    from transformers import AutoImageProcessor, SiglipVisionModel

    inputs = AutoImageProcessor.from_pretrained(SIGLIP)(Image.fromarray(CHINA), return_tensors="pt")
    with torch.no_grad():
        expected = SiglipVisionModel.from_pretrained(SIGLIP)(**inputs).pooler_output[0].numpy()
    actual = BackboneFeatures(SIGLIP).transform([CHINA])[0]
    assert actual @ expected / np.linalg.norm(expected) > 0.999
