"""The CUDA path: what the meta device can show anywhere, and the rest where there is a GPU."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from monai_ext import Registrar
from monai_ext.fields.pyramid import Pyramid
from tests.helpers import BUNDLES, train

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


@pytest.mark.parametrize("bundle", BUNDLES)
def test_fields_stay_float32_under_autocast(bundle, phantom):
    pipeline = Registrar(bundle, "cpu").pipeline
    pair = torch.cat([phantom.fixed.as_tensor(), phantom.moving.as_tensor()], dim=1).clamp(0) / 1000
    with torch.autocast("cpu", torch.bfloat16):
        field = network_and_refinement(pipeline, pair)
    assert field.dtype == torch.float32
    assert (field - network_and_refinement(pipeline, pair))[..., 12:-12, 12:-12, 12:-12].abs().mean() < 0.1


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
