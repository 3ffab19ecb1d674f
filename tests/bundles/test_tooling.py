"""MONAI's own tools on each bundle, and the promises about stored ones."""

import pickle

import monai.bundle
import pytest
import torch

from monai_ext import InputError, Registrar
from monai_ext.data.phantom import make_phantom
from monai_ext.io.bundles import copy_bundle
from monai_ext.io.json_files import read_json, write_json
from tests.helpers import BUNDLES, DATA, ROOT, bundle_run, configs, mean_error, needs_data

TRAINED = BUNDLES[1:]
STORED = ROOT / "tests/stored/bundles"


@needs_data
@pytest.mark.parametrize("bundle", BUNDLES)
def test_the_metadata_fits_monais_schema(bundle):
    schema = next(DATA.glob("schema/*.json"))
    assert monai.bundle.verify_metadata(configs(bundle, "metadata")[0], filepath=str(schema)) is None


@pytest.mark.parametrize("bundle", BUNDLES)
def test_the_network_takes_and_gives_what_the_metadata_says(bundle, caplog):
    metadata, inference = configs(bundle, "metadata", "inference")
    with caplog.at_level("INFO"):
        monai.bundle.verify_net_in_out("network_def", metadata, inference, device="cpu", n=2)
    assert "verified with no error" in caplog.text


@pytest.mark.parametrize(("bundle", "kind"), [(b, "inference") for b in BUNDLES] + [(b, "train") for b in TRAINED])
def test_every_required_property_is_there(bundle, kind):
    assert (
        monai.bundle.create_workflow(config_file=configs(bundle, kind)[0], workflow_type=kind).check_properties() == []
    )


@pytest.mark.parametrize("bundle", TRAINED)
@pytest.mark.parametrize("kind", ["train", "inference"])
def test_monai_loads_the_trained_weights(bundle, kind):
    network = monai.bundle.load(bundle, bundle_dir=ROOT / "bundles", workflow_type=kind, device="cpu")
    torch.testing.assert_close(network.state_dict(), torch.load(ROOT / "bundles" / bundle / "models/model.pt"))


@pytest.mark.parametrize("bundle", TRAINED)
def test_training_and_inference_declare_the_same_network_within_10_mb(bundle):
    train, inference = (read_json(ROOT / f"bundles/{bundle}/configs/{name}.json") for name in ("train", "inference"))
    shared = (train.keys() & inference.keys()) - {"job", "run", "dataset_dir"}
    assert "network_def" in shared and all(train[key] == inference[key] for key in shared)
    assert sum(path.stat().st_size for path in (ROOT / "bundles" / bundle).rglob("*")) < 10e6


@pytest.fixture
def copy(command, tmp_path):
    command("copy_bundle", "abdomen_mr", tmp_path / "abdomen_mr")
    return tmp_path / "abdomen_mr"


def test_a_copy_uses_its_own_weights_through_monai_too(copy):
    weights = torch.load(copy / "models/model.pt")
    weights["anatomy.head.bias"] += 1
    torch.save(weights, copy / "models/model.pt")
    workflow = monai.bundle.create_workflow(config_file=configs(copy, "inference")[0], workflow_type="inference")
    for pipeline in (Registrar(copy).pipeline, workflow.inferer):
        torch.testing.assert_close(pipeline.network.anatomy.head.bias.cpu(), weights["anatomy.head.bias"])
    with pytest.raises(InputError, match="already exists"):
        copy_bundle("abdomen_mr", copy)


class Code:
    def __reduce__(self):
        return print, ("ran",)


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "no such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "not a readable file of weights"),
        (lambda path: path.write_bytes(pickle.dumps(Code())), "not a readable file of weights"),
        (lambda path: torch.save({"model": torch.load(path)}, path), "do not fit"),
        (lambda path: torch.save(dict(list(torch.load(path).items())[1:]), path), "do not fit"),
    ],
    ids=["missing", "truncated", "code", "nested", "incomplete"],
)
def test_weights_that_do_not_fit_are_refused(copy, spoil, message, capsys):
    spoil(copy / "models/model.pt")
    with pytest.raises(InputError, match=f"model.pt: .*{message}"):
        Registrar(copy)
    assert "ran" not in capsys.readouterr().out


def test_a_later_format_is_refused(copy):
    write_json(copy / "configs/metadata.json", read_json(copy / "configs/metadata.json") | {"monai_ext_format": 99})
    with pytest.raises(InputError, match="needs a later release"):
        Registrar(copy)


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("*/")))
def test_a_stored_bundle_opens_whole_and_registers(name, phantom):
    """These folders are never regenerated: a change that breaks them needs a migration."""
    registrar = Registrar(STORED / name, "cpu")
    if (weights := STORED / name / "models/model.pt").exists():
        torch.testing.assert_close(registrar.pipeline.network.state_dict(), torch.load(weights))
    assert mean_error(registrar(phantom.fixed, phantom.moving), phantom) < (
        1.5 if name != "format1_run" else 3
    )  # That one trained for four steps.


def test_a_misspelt_inference_override_is_refused(tmp_path):
    with pytest.raises(InputError, match="--moving_lable: no such setting in these configs; did you mean moving_label"):
        bundle_run("inference", config_file=configs("general", "inference"), moving_lable="x")
    with pytest.raises(InputError, match="max_voxel: not a setting"):
        Registrar(max_voxel=5)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_exported_network_gives_the_same_field_and_refuses_another_size(tmp_path):
    phantom = make_phantom((24, 20, 22))
    pair = torch.cat([phantom.fixed.as_tensor(), phantom.moving.as_tensor()], dim=1).clamp(0) / 1000
    options = {"bundle_root": str(ROOT / "bundles/prostate_mr"), "config_file": configs("prostate_mr", "inference")[0]}
    with pytest.raises(RuntimeError, match="add --use_trace True"):
        monai.bundle.ckpt_export(filepath=tmp_path / "model.ts", **options)
    monai.bundle.ckpt_export(filepath=tmp_path / "model.ts", use_trace=True, input_shape=list(pair.shape), **options)
    exported = torch.jit.load(tmp_path / "model.ts")
    with torch.no_grad():
        torch.testing.assert_close(exported(pair), Registrar("prostate_mr", "cpu").pipeline.network(pair))
        with pytest.raises(RuntimeError, match="must match the existing size"):
            exported(pair[..., 2:])
