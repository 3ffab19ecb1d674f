"""A dictionary that starts from what a segmentation network knows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import torch
from monai.networks import eval_mode
from torch import Tensor, nn

from monai_ext.networks.quantizer import VectorQuantizer

_VECTORS_PER_CODE = 100


class CollaborativeDictionary(VectorQuantizer):
    """A `VectorQuantizer` whose codes are set to the k-means centers of another network's features."""

    @torch.no_grad()
    def fit(self, feature_maps: Iterable[Tensor], seed: int = 0) -> CollaborativeDictionary:
        """Cluster the vectors of `(B, C, ...)` feature maps. Memory is bounded by keeping an even sample of them."""
        from sklearn.cluster import KMeans  # It takes a second to import.

        count, channels = self.codes.shape
        generator = torch.Generator().manual_seed(seed)
        vectors, lots = torch.empty(0, channels), torch.empty(0)
        for features in feature_maps:
            if features.shape[1] != channels:
                raise ValueError(f"The codes have {channels} channels, but the features have {features.shape[1]}.")
            vectors = torch.cat([vectors, features.movedim(1, -1).reshape(-1, channels).float().cpu()])
            lots = torch.cat([lots, torch.rand(len(vectors) - len(lots), generator=generator)])
            lots, kept = lots.topk(min(len(lots), _VECTORS_PER_CODE * count))
            vectors = vectors[kept]
        if len(vectors) < count:
            raise ValueError(f"{count} codes need at least as many feature vectors, got {len(vectors)}.")
        clusters = KMeans(count, n_init=1, max_iter=30, random_state=seed).fit(vectors.numpy())
        self.codes.copy_(torch.from_numpy(clusters.cluster_centers_))
        self.awaits_data = False
        return self

    def fit_network(
        self, network: nn.Module, layer: nn.Module | str, images: Iterable[Any], seed: int = 0, key: str = "image"
    ) -> CollaborativeDictionary:
        """Run any segmentation network on batches of images, and cluster the output of one layer, given or named.

        A batch is a tensor or, as MONAI's loaders give it, a dictionary with the tensor under `key`.
        """
        layer = network.get_submodule(layer) if isinstance(layer, str) else layer
        outputs: list[Tensor] = []
        device = next(network.parameters(), self.codes).device

        def feature_maps() -> Iterable[Tensor]:
            for batch in images:
                network((batch[key] if isinstance(batch, Mapping) else batch).to(device))
                yield from outputs
                outputs.clear()

        with (
            layer.register_forward_hook(lambda _, __, output: outputs.append(output.as_subclass(Tensor).clone())),
            eval_mode(network),
        ):
            return self.fit(feature_maps(), seed)
