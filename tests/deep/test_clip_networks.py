"""The layers and the loss of MHSA and MHGSA."""

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from sipcv.deep.clip_networks import GatedGraphLayer, TwoBranchExtractor, compute_hierarchical_loss  # noqa: E402

pytestmark = pytest.mark.extras


def test_gated_graph_layer_matches_loop_over_nodes():
    torch.manual_seed(0)
    layer = GatedGraphLayer(6)
    nodes = torch.randn(1, 5, 6)
    is_present = torch.tensor([[1, 1, 0, 1, 1]])
    torch.nn.init.normal_(layer.message.weight)
    for index, node in enumerate(nodes[0]):
        messages = [
            torch.sigmoid(layer.gate_own(node) + layer.gate_other(neighbour)) * layer.message(neighbour)
            for neighbour in nodes[0, [0, 1, 3, 4]]
        ]
        expected = node + torch.relu(layer.own(node) + sum(messages))
        assert torch.allclose(layer(nodes, is_present)[0, index], expected, atol=1e-5)


@pytest.mark.parametrize(("progress", "expected"), [(0, np.log(6)), (1, np.log(12))])
def test_hierarchical_loss_shifts_from_equal_weights_to_fine_only(progress, expected):
    logits = [torch.zeros(1, 3), torch.zeros(1, 12)]
    assert float(compute_hierarchical_loss(logits, [0], [0], progress)) == pytest.approx(expected)


def test_two_branch_extractor_with_weights_initialises_both_branches(tmp_path):
    from safetensors.torch import save_file

    reference = pytest.importorskip("timm").create_model("efficientnet_b1").eval()
    save_file(reference.state_dict(), tmp_path / "model.safetensors")
    extractor = TwoBranchExtractor(3, str(tmp_path)).eval()
    images = torch.randn(1, 3, 64, 64)
    expected = reference.forward_head(reference.forward_features(images), pre_logits=True)
    assert torch.allclose(extractor(images), expected, rtol=1e-3, atol=1e-3 * float(expected.abs().max().detach()))
