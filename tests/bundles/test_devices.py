"""The CUDA path: what the meta device can show anywhere, and the rest where there is a GPU."""

import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from monai_ext import Registrar
from monai_ext.data import Augmentation
from monai_ext.data.listing import list_scans
from monai_ext.data.phantom import make_phantom
from monai_ext.fields import filters, simulation, smooth
from monai_ext.fields.device import constant, full_precision
from monai_ext.fields.pyramid import Pyramid
from monai_ext.losses import SignedLNCCLoss
from monai_ext.training import PairSamples, PatchSamples, SubjectDataset
from tests.helpers import BUNDLES, DATA, train

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")


def network_and_refinement(pipeline, pair):
    masks = torch.ones_like(pair)
    with torch.no_grad():
        organs = pipeline.network.find_organs(pair, masks)
        features = [Pyramid(own) for own in pipeline.network.extract_features(pair, masks, organs)]
        return pipeline.refinement(pipeline.network.match(pair, masks, organs, features).field, *features, masks)


class Copies(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.count += function is torch.ops.aten._to_copy.default and result.device != args[0].device
        return result


@pytest.mark.parametrize("bundle", BUNDLES)
def test_only_unfolding_waits_for_the_device(bundle, monkeypatch):
    """A meta tensor has no values, so asking for one fails."""
    monkeypatch.setattr("monai_ext.inferers.refinement.unfold", lambda field, floor: field)
    pipeline, pair = Registrar(bundle, "cpu").pipeline, torch.empty(1, 2, 24, 26, 28, device="meta")
    pipeline.network.to("meta")
    network_and_refinement(pipeline, pair)
    with Copies() as copies:
        assert network_and_refinement(pipeline, pair).is_meta
    assert copies.count == 0


@pytest.mark.parametrize("bundle", ["general", "abdomen_ct", "prostate_mr"])
def test_fields_stay_float32_under_autocast(bundle):
    pipeline, phantom = Registrar(bundle, "cpu").pipeline, make_phantom((24, 24, 24), 4.0)
    pair = torch.cat([phantom.fixed.as_tensor(), phantom.moving.as_tensor()], dim=1).clamp(0) / 1000
    with torch.autocast("cpu", torch.bfloat16):
        field = network_and_refinement(pipeline, pair)
    assert field.dtype == torch.float32
    assert (field - network_and_refinement(pipeline, pair))[..., 6:-6, 6:-6, 6:-6].abs().mean() < 0.1


def test_full_precision_suspends_tf32_on_a_gpu_and_restores_it():
    convolutions = torch.backends.cudnn.conv
    assert convolutions.fp32_precision == "tf32"
    with pytest.raises(KeyError), full_precision(SimpleNamespace(is_cuda=True)):
        assert convolutions.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
        raise KeyError
    assert convolutions.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32


@pytest.fixture
def pretend_cuda():
    """Takes the CUDA branches with real values on the CPU, and counts each mix-up of devices."""
    tool = DATA.parent / "tools/pretend_cuda.py"
    if not tool.exists():
        pytest.skip("needs the tools beside the real scans")
    caches = constant, filters._gaussian, filters._resampler, simulation._noise_series
    with runpy.run_path(tool)["pretend_cuda"]() as counts:
        yield counts
    for cache in caches:
        cache.cache_clear()
    assert not counts["mixups"]


def test_the_cuda_branches_register_as_the_cpus_do(registrar, cohort, request):
    files = sorted(cohort.glob("images/*"))[:2]
    expected = registrar(*files).field
    counts = request.getfixturevalue("pretend_cuda")
    assert (Registrar("general", "cuda")(*files).field - expected).abs().median() < 0.1 and counts["kernels"]


def test_samples_are_drawn_on_a_gpu_without_waiting_and_are_the_same(cohort, request):
    dataset, varied = SubjectDataset(list_scans(cohort), 4.0), Augmentation(cut=1, hot=1, remap=1, mirror=True)
    kinds = (
        PatchSamples(dataset, dataset, 4.0, (12, 12, 12), varied, 8, partial_labels=True),
        PairSamples(dataset, dataset, 4.0, (12, 12, 12), varied, simulated_share=0.5),
    )
    expected = [[samples[number] for number in range(3)] for samples in kinds]
    counts = request.getfixturevalue("pretend_cuda")
    assert all(samples.hold_on(torch.device("cuda")) for samples in kinds)
    found = [[samples[number] for number in range(3)] for samples in kinds]
    assert not counts["sync"] and not counts["d2h"]
    found = [[{name: value.cpu() for name, value in sample.items()} for sample in samples] for samples in found]
    torch.testing.assert_close(found, expected, equal_nan=True)


@needs_cuda
def test_the_local_correlations_gradient_is_exact_on_cuda():
    images, gradients = smooth(torch.rand(2, 1, 1, 40, 40, 40), 2.0), []
    for own in (images.double(), images.cuda()):
        SignedLNCCLoss()(own.requires_grad_()[0], own[1]).backward()
        gradients.append(own.grad.cpu())
    assert (gradients[0] - gradients[1]).norm() < 0.01 * gradients[0].norm()


@needs_cuda
@pytest.mark.parametrize("bundle", BUNDLES)
def test_cuda_agrees_with_the_cpu(bundle, cohort):
    files = sorted(cohort.glob("images/*"))[:2]
    here, there = (Registrar(bundle, device)(*files) for device in ("cpu", "cuda"))
    assert (here.field - there.field).abs().median() < 0.1 and here.doubts() == there.doubts()
    assert np.isfinite(there.uncertainty()).all()


@needs_cuda
@pytest.mark.parametrize("bundle", BUNDLES[1:])
def test_cuda_trains_in_mixed_precision(bundle, cohort, tmp_path):
    weights = train(bundle, cohort, tmp_path, device="cuda", max_epochs=2, steps_per_epoch=10, num_workers=2)
    assert all(value.isfinite().all() for value in weights.values())
