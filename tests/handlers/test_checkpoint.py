import torch
from ignite.engine import Engine

from monai_ext.handlers import ResumableCheckpoint


def test_the_checkpoint_keeps_the_highest_score(tmp_path):
    network, scores = torch.nn.Linear(1, 1), iter([0.2, 0.7, 0.4])
    engine = Engine(lambda engine, _: network.bias.data.fill_(engine.state.epoch))
    checkpoint = ResumableCheckpoint(tmp_path / "c.pt", network, {}, lambda _: {"score": next(scores)})
    checkpoint.attach(engine)
    engine.run([0], max_epochs=3)
    assert torch.load(tmp_path / "c.pt")["best"]["bias"] == 2
