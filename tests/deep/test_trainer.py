import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch")
from sipcv.deep.training import Trainer, TrainingStage  # noqa: E402
from sipcv.io.storage.checkpoints import Checkpoint  # noqa: E402


def train_two_stages(checkpoint, interrupt_after=None):
    """Train with dropout and momentum, and return the weights and the number of epochs that ran.

    The validation loss improves for two epochs and then only increases.
    """
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(5, 1))
    trainer = Trainer(network, 0, checkpoint)
    epoch_count = 0

    def iter_losses(rng, _progress):
        nonlocal epoch_count
        if epoch_count == interrupt_after:
            raise KeyboardInterrupt
        epoch_count += 1
        yield network(torch.tensor(rng.random((9, 5), np.float32))).square().mean()

    def create_optimiser():
        return torch.optim.Adam(network.parameters())

    def compute_validation_loss():
        return abs(trainer.state["epoch"] - 2)

    search = TrainingStage("search", 9, create_optimiser, iter_losses, compute_validation_loss, early_stopping_epochs=2)
    best_epoch = trainer.run_stage(search)
    trainer.run_stage(TrainingStage("final", best_epoch, create_optimiser, iter_losses))
    return network[1].weight.detach(), epoch_count


@pytest.mark.parametrize("interrupt_after", range(6))
def test_trainer_stops_early_and_resumes_exactly(tmp_path, interrupt_after):
    expected_weights, total_epochs = train_two_stages(None)
    assert total_epochs == 2 + 2 + 2
    checkpoint = Checkpoint(tmp_path / "model.npz", "settings", [])
    with pytest.raises(KeyboardInterrupt):
        train_two_stages(checkpoint, interrupt_after)
    assert Checkpoint(tmp_path / "model.npz", "other settings", []).load_state() is None
    weights, remaining_epochs = train_two_stages(checkpoint)
    assert remaining_epochs == total_epochs - interrupt_after
    assert_allclose(weights, expected_weights, rtol=0)
