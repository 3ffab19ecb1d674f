import pytest
import torch
from torch import nn

from monai_ext.networks import CollaborativeDictionary, VectorQuantizer

CENTERS = torch.tensor([[4.0, 0], [0, 4], [-4, 0], [0, -4]])


def clustered(count=400):
    return (CENTERS.repeat(count // 4, 1) + 0.1 * torch.randn(count, 2)).t()[None, :, :, None]


def farthest_center(quantizer):
    return torch.cdist(CENTERS, quantizer.codes.detach()).amin(1).max()


@pytest.mark.parametrize("shape", [(5, 6), (3, 4, 5)])
def test_equations_1_and_2_and_their_gradients(shape):
    quantizer, features = VectorQuantizer(7, 4), torch.randn(2, 4, *shape, requires_grad=True)
    result = quantizer(features)
    rows = features.detach().movedim(1, -1)
    nearest = (rows[..., None, :] - quantizer.codes).norm(dim=-1).argmin(-1)
    chosen = quantizer.codes.detach()[nearest]
    assert torch.equal(result.indices, nearest) and torch.equal(result.features.movedim(1, -1), chosen)
    torch.testing.assert_close(result.loss, 1.25 * (rows - chosen).square().mean())

    upstream = torch.randn_like(features)
    (result.loss + (result.features * upstream).sum()).backward()
    pull = 2 * (rows - chosen) / rows.numel()
    torch.testing.assert_close(features.grad, upstream + 0.25 * pull.movedim(-1, 1))
    torch.testing.assert_close(
        quantizer.codes.grad, torch.zeros(7, 4).index_add(0, nearest.flatten(), -pull.flatten(0, -2))
    )


def test_lookup_keeps_its_precision_under_autocast():
    quantizer, features = VectorQuantizer(2000, 4).eval(), torch.randn(1, 4, 60, 60) + 20
    quantizer.codes.data += 20
    with torch.autocast("cpu", torch.bfloat16):
        indices = quantizer(features).indices
    assert torch.equal(indices, quantizer(features).indices)


def test_ema_moves_each_code_to_the_mean_of_its_vectors():
    quantizer = VectorQuantizer(4, 2, ema=True, decay=0.8)
    quantizer.codes.data = CENTERS / 4
    for _ in range(40):
        quantizer(clustered())
    assert farthest_center(quantizer) < 0.05
    assert quantizer.usage() == 1 and quantizer.perplexity() == pytest.approx(4, abs=0.01)


@pytest.mark.parametrize("ema", [False, True])
def test_revival_recovers_a_collapsed_dictionary(ema):
    quantizer = VectorQuantizer(16, 2, ema=ema, revive_below=0.1, decay=0.8)
    quantizer.codes.data[1:] = 100
    for _ in range(60):
        quantizer(clustered())
    assert farthest_center(quantizer) < 0.3 and quantizer.usage() == 1 and quantizer.perplexity() > 10


def test_without_revival_the_collapse_shows_in_the_statistics():
    quantizer = VectorQuantizer(4, 2, ema=True, decay=0.8)
    quantizer.codes.data[1:] = 100
    for _ in range(50):
        quantizer(clustered())
    assert quantizer.usage() == 0.25 and quantizer.perplexity() == pytest.approx(1, abs=0.01)
    assert (quantizer.codes[1:] == 100).all()


def test_evaluation_changes_nothing():
    quantizer = VectorQuantizer(4, 2, ema=True, revive_below=2).eval()
    before = {name: value.clone() for name, value in quantizer.state_dict().items()}
    quantizer(clustered())
    torch.testing.assert_close(quantizer.state_dict(), before)


@pytest.mark.slow
def test_processes_with_different_data_keep_one_dictionary(python, tmp_path):
    (tmp_path / "job.py").write_text("""
import torch
from monai_ext.networks import VectorQuantizer
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
torch.manual_seed(0)
quantizer = VectorQuantizer(8, 2, ema=True, revive_below=0.1, decay=0.7)
torch.manual_seed(rank)
for _ in range(40):
    quantizer(torch.randn(1, 2, 50, 1) + 20 * rank)
torch.save(quantizer.codes.data, f"codes{rank}.pt")
torch.distributed.destroy_process_group()
""")
    result = python(
        "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc_per_node=2", "job.py"
    )
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(tmp_path / f"codes{rank}.pt") for rank in range(2))
    assert torch.equal(first, second)
    assert first.max() > 15 and first.min() < 5


def test_a_dictionary_is_fitted_from_any_networks_layer():
    network = nn.Sequential(nn.Identity(), nn.Conv2d(2, 5, 1))
    dictionary = CollaborativeDictionary(4, 2).fit_network(network, "0", (clustered() for _ in range(3)))
    assert farthest_center(dictionary) < 0.05
    assert network.training and not network[0]._forward_hooks
    with pytest.raises(ValueError, match="2 channels, but the features have 5"):
        dictionary.fit_network(network, "1", [clustered()])
    with pytest.raises(ValueError, match="at least as many"):
        CollaborativeDictionary(9, 2).fit([clustered(8)])


def test_codes_start_from_the_first_batch_unless_they_were_loaded():
    features = 5 + 0.1 * torch.randn(2, 8, 6, 6)
    fresh, loaded = (VectorQuantizer(64, 8, start_from_data=True) for _ in range(2))
    loaded.load_state_dict(VectorQuantizer(64, 8).state_dict())
    assert fresh(features).loss < 0.02 and loaded(features).loss > 10
