from dataclasses import replace

import pytest
from helpers import CHINA, FLOWER, require_weights

from sipcv.pipelines._shared.config import ExecutionConfig
from sipcv.pipelines.photos.encoders.deep import SIGLIP
from sipcv.pipelines.photos.model.photo_model import load_photo_model


@pytest.mark.extras
def test_quantised_siglip_matches_transformers():
    require_weights(SIGLIP)
    quantised_encoder = load_photo_model("deep").encoder
    reference_encoder = replace(quantised_encoder, quantised=False)
    config = ExecutionConfig()
    for image in (CHINA, FLOWER):
        assert quantised_encoder.encode(image, config) @ reference_encoder.encode(image, config) > 0.985
