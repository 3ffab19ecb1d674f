"""Against the real server, on loopback. `python3 scripts/label_server.py` installs it, as `.ci/run` does."""

import gzip
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request

import nibabel
import numpy as np
import pytest
import torch

from monai_ext import InputError, Registrar
from monai_ext.data.phantom import make_phantom
from monai_ext.io import read_scan
from monai_ext.io.json_files import read_json, write_json
from monai_ext.monai_label import LabelsForClientd, install
from tests.helpers import ROOT, train

needs_server = pytest.mark.skipif(not (ROOT / ".venv-label/installed.txt").exists(), reason="needs MONAI Label")
IDS = np.array([0, 7, 20, 300, 301], np.int16)


def image_of(scan, values=None):
    return nibabel.Nifti1Image(scan.array if values is None else values, scan.grid.affine)


@pytest.fixture(scope="module")
def folder(phantom, cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("label")
    (folder / "studies/labels/final").mkdir(parents=True)
    nibabel.save(image_of(phantom.moving), folder / "atlas.nii.gz")
    nibabel.save(image_of(phantom.moving, IDS[phantom.moving_label.array]), folder / "atlas_label.nii.gz")
    nibabel.save(image_of(phantom.fixed).as_reoriented([[1, -1], [2, 1], [0, -1]]), folder / "studies/current.nii.gz")
    for seed in range(3):
        other = make_phantom((24, 22, 20), 4.0, seed)
        nibabel.save(image_of(other.fixed), folder / f"studies/s{seed}.nii.gz")
        nibabel.save(image_of(other.fixed_label), folder / f"studies/labels/final/s{seed}.nii.gz")
    subprocess.run([sys.executable, ROOT / "scripts/label_server.py", "--app", folder / "app"], check=True)
    train("prostate_mr", cohort, folder / "tiny")
    for bundle in ("general", "abdomen_mr", str(folder / "tiny")):
        install(
            bundle,
            folder / "app",
            str(folder / "atlas.nii.gz"),
            str(folder / "atlas_label.nii.gz"),
            "7=Spleen, 300=aorta",
        )
    recipe = folder / "app/model/tiny/configs/train.json"
    write_json(recipe, read_json(recipe) | {"compared_pairs": 0})
    return folder


@pytest.fixture(scope="module")
def request_to(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def send(path, data=None, kind="application/x-www-form-urlencoded"):
        return opener.open(
            urllib.request.Request(f"http://127.0.0.1:{port}/{path}", data, {"Content-Type": kind})
        ).read()

    command = [
        sys.executable,
        ROOT / "scripts/label_server.py",
        "--app",
        folder / "app",
        "--studies",
        folder / "studies",
    ]
    environment = os.environ | {"HOME": str(folder)}
    with subprocess.Popen(
        [*command, "--port", str(port)], cwd=folder, env=environment, start_new_session=True
    ) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.3)
            yield send
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def infer(request_to, model, **params):
    form = urllib.parse.urlencode({"params": json.dumps({"device": "cpu", "result_extension": ".nii.gz", **params})})
    return nibabel.Nifti1Image.from_bytes(
        gzip.decompress(request_to(f"infer/{model}?image=current&output=image", form.encode()))
    )


def dice(result, truth):
    found = np.asarray(nibabel.as_closest_canonical(result).dataobj)
    assert set(np.unique(found)) == set(np.unique(truth))
    return np.mean(
        [
            2 * np.sum((found == n) & (truth == n)) / (np.sum(found == n) + np.sum(truth == n))
            for n in np.unique(truth)[1:]
        ]
    )


@needs_server
def test_the_atlas_labels_arrive_on_the_images_own_grid_under_their_names(request_to, folder, phantom):
    models = json.loads(request_to("info/"))["models"]
    assert models["general"]["labels"] == {"spleen": 7, "label_20": 20, "aorta": 300, "label_301": 301}
    assert {"abdomen_mr", "tiny"} <= set(models)
    result = infer(request_to, "general")
    np.testing.assert_allclose(result.affine, nibabel.load(folder / "studies/current.nii.gz").affine, atol=1e-4)
    assert dice(result, IDS[phantom.fixed_label.array]) > 0.9


@needs_server
def test_a_request_can_name_an_earlier_visit(request_to, folder, phantom):
    nibabel.save(image_of(phantom.moving_label), folder / "earlier_label.nii.gz")
    visit = {"moving": str(folder / "atlas.nii.gz"), "moving_label": str(folder / "earlier_label.nii.gz")}
    assert dice(infer(request_to, "abdomen_mr", **visit), phantom.fixed_label.array) > 0.8


@needs_server
def test_training_replaces_the_served_weights_and_keeps_the_old(request_to, folder):
    served = folder / "app/model/tiny/models/model.pt"
    before = torch.load(served)
    settings = {"max_epochs": 1, "device": "cpu", "multi_gpu": False, "tracking": "None"}
    request_to("train/tiny?run_sync=true", json.dumps(settings).encode(), "application/json")
    for name in ("anatomy.head.weight", "network.head.weight"):
        assert not torch.equal(torch.load(served)[name], before[name])
    torch.testing.assert_close(torch.load(folder / "app/model/tiny/runs/1/training/weights_before.pt"), before)
    finished = Registrar(folder / "app/model/tiny/runs/1", "cpu").pipeline.network
    torch.testing.assert_close(finished.state_dict(), torch.load(served))
    assert "the weights of tiny" in (folder / "app/model/tiny/docs/README.md").read_text()
    assert infer(request_to, "tiny").get_fdata().max() == 301


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my_detection"}, "model name"),
        ({"label_names": "spleen"}, "a name for each id"),
        ({"label_names": "1=a,2=A"}, "same name"),
    ],
)
def test_a_bad_installation_is_refused_and_leaves_nothing(options, message, phantom, save, tmp_path):
    (tmp_path / "main.py").touch()
    with pytest.raises(InputError, match=message):
        install("general", tmp_path, save("a.nii", phantom.moving), save("l.nii", phantom.moving_label), **options)
    assert not (tmp_path / "model").exists()


def as_slicer_sends(request_to, section, model):
    config = json.loads(request_to("info/"))[section][model]["config"]
    return {key: value[0] if isinstance(value, list) else value for key, value in config.items()}


@needs_server
def test_3d_slicer_gives_each_organ_its_own_name(request_to, phantom, tmp_path):
    params = as_slicer_sends(request_to, "models", "general") | {"result_extension": ".nrrd", "result_dtype": "uint8"}
    form = urllib.parse.urlencode({"params": json.dumps(params)}).encode()
    (tmp_path / "labels.nrrd").write_bytes(request_to("infer/general?image=current&output=image", form))
    found = read_scan(tmp_path / "labels.nrrd").resampled(phantom.fixed.grid, nearest=True)
    sent = json.loads(request_to("infer/general?image=current&output=json", form))["label_names"]
    for labels in (sent, json.loads(request_to("info/"))["models"]["general"]["labels"]):
        assert sorted(labels, key=labels.get) == ["spleen", "label_20", "aorta", "label_301"]
    for value in range(1, 5):
        assert (found[phantom.fixed_label.array == value] == value).mean() > 0.85


def test_ids_that_do_not_fit_the_requested_type_are_refused():
    with pytest.raises(InputError, match="do not fit"):
        LabelsForClientd("pred", '{"301": "a"}')({"pred": torch.full((1, 2, 2, 2), 301), "result_dtype": "uint8"})


@needs_server
@pytest.mark.parametrize("processes", [1, 2])
@pytest.mark.slow
def test_3d_slicers_train_button(processes, request_to, folder):
    model = folder / "app/model/tiny"
    before, runs = torch.load(model / "models/model.pt"), len(list(model.glob("runs/*")))
    settings = as_slicer_sends(request_to, "trainers", "tiny") | {"max_epochs": 1}
    assert settings["run_id"] == ""
    settings |= {"force_multi_gpu": True, "gpus": "0,1"} if processes > 1 else {}
    request_to("train/tiny?run_sync=true", json.dumps(settings).encode(), "application/json")
    assert not torch.equal(torch.load(model / "models/model.pt")["network.head.weight"], before["network.head.weight"])
    assert len(list(model.glob("runs/*"))) == runs + 1
    assert not any(str(folder) in path.read_text() for path in model.glob("runs/*/configs/*"))


@needs_server
def test_a_plain_install_reads_itk_images(phantom, save):
    """This environment has only the ITK wheels that the package asks for."""
    program = (
        "import sys, itk, monai, monai_ext.data as d; p = sys.argv[1]; r = monai.transforms.LoadImage('ITKReader')"
    )
    program += "; assert d.read_scan(itk.imread(p)).grid.matches(d.read_scan(r(p)).grid)"
    assert subprocess.call([ROOT / ".venv-label/bin/python", "-c", program, save("a.nii", phantom.fixed)]) == 0
