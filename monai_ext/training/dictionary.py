"""The stage that starts a collaborative dictionary from the segmentation network."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import ignite.distributed as idist

from monai_ext.io.checkpoints import read_checkpoint, write_checkpoint
from monai_ext.networks import CollaborativeDictionary, UNetFeatures
from monai_ext.training.samples import Samples
from monai_ext.training.stage import Machine

_VECTORS_PER_CODE = 40


@dataclass(eq=False)
class DictionaryStage:
    """Clusters the deepest encoder features of `network` over patches of the training subjects."""

    dictionary: CollaborativeDictionary
    network: UNetFeatures
    samples: Samples
    name: str = "dictionary"

    def run(self, folder: Path, machine: Machine) -> bool:
        """Return whether there was anything to learn from; without labels, the codes stay random."""
        if not self.samples.subjects:
            return False
        path = folder / "checkpoint.pt"
        codes = self.dictionary.to(machine.device).codes.data
        if path.exists():
            codes.copy_(read_checkpoint(path))
        elif idist.get_rank() == 0:
            per_patch = math.prod(self.samples.shape) / self.network.encoder.stride**3
            count = math.ceil(_VECTORS_PER_CODE * len(codes) / per_patch)
            patches = (self.samples[number]["image"][None].to(machine.device) for number in range(count))
            self.dictionary.fit_network(self.network, self.network.encoder.levels[-1], patches, self.samples.seed)
            write_checkpoint(path, codes)
        codes.copy_(idist.broadcast(codes))  # type: ignore[arg-type]
        self.dictionary.awaits_data = False
        return True
