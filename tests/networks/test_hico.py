import itertools

import pytest
import torch

from monai_ext import Registrar
from monai_ext.networks import HiCoNet, VectorQuantizer, VoxelMorphBaseline

NARROW = (4, 8, 8, 8)


@pytest.mark.parametrize("codes", list(itertools.product((0, 8), repeat=3)))
def test_each_quantizer_switches_and_all_parameters_learn(codes):
    network = HiCoNet(NARROW, *codes)
    assert sum(isinstance(module, VectorQuantizer) for module in network.modules()) == sum(codes) / 8
    field, loss = network.forward_with_loss(torch.rand(2, 2, 19, 9, 22))
    assert field.shape == (2, 3, 19, 9, 22) and field.abs().max() < 0.1
    assert (loss > 0) == any(codes)
    ((field - 1).square().mean() + loss).backward()
    for name, parameter in network.named_parameters():
        assert parameter.grad.abs().max() > 0, name


def test_the_defaults_are_the_papers_dictionaries():
    network = HiCoNet()
    shapes = [tuple(part.codes.shape) for part in (network.vanilla, network.hierarchical, network.collaborative)]
    assert shapes == [(1024, 256), (1024, 128), (512, 256)]
    assert network.to("meta")(torch.empty(4, 2, 128, 128, 102, device="meta")).shape == (4, 3, 128, 128, 102)


def test_the_variational_baseline_samples_only_in_training():
    network, pair = HiCoNet(NARROW, 0, 0, 0, variational=True), torch.rand(2, 2, 16, 16, 16)
    assert not torch.equal(network(pair), network(pair))
    assert torch.equal(network.eval()(pair), network(pair))


@pytest.mark.parametrize("channels", [2, 7])
def test_the_voxelmorph_baseline_takes_any_size(channels):
    assert VoxelMorphBaseline(in_channels=channels)(torch.rand(1, channels, 13, 18, 9)).shape == (1, 3, 13, 18, 9)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_shipped_network_exports_to_the_same_output(tmp_path):
    network = Registrar("prostate_mr", "cpu").pipeline.network.network
    torch.jit.save(torch.jit.script(network), tmp_path / "model.ts")
    exported = torch.jit.load(tmp_path / "model.ts")
    for shape in ((24, 24, 16), (19, 30, 21)):
        pair = torch.rand(1, 7, *shape)
        torch.testing.assert_close(exported(pair), network(pair), atol=1e-4, rtol=0)


def test_the_shipped_dictionaries_have_not_collapsed():
    network = Registrar("prostate_mr", "cpu").pipeline.network.network
    for quantizer in (network.vanilla, network.hierarchical, network.collaborative):
        assert quantizer.usage() > 0.7 and quantizer.perplexity() > 0.3 * len(quantizer.codes)
