"""What a trained bundle says about itself. Nothing here names a scan, a patient or a path."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch

from monai_ext.configs import CARD_OPTIONS
from monai_ext.errors import InputError
from monai_ext.io.bundles import CARD, FORMAT_VERSION, METADATA, TERMS, bundle_name
from monai_ext.io.json_files import read_json, write_json
from monai_ext.io.writing import staged
from monai_ext.results.comparison import Comparison
from monai_ext.training.survey import Survey
from monai_ext.version import __version__

_OF_THE_CONFIGS = ("schema", "network_data_format", "references")
_VERSION = "0.1.0"
_USE = "Research, on scans like those that it was trained on. It is not a medical device."
_NO_TERMS = "They were not stated; ask whoever trained it before you use or share the weights."


@dataclass(frozen=True)
class ModelCard:
    """A run's metadata, `docs/README.md` and `docs/data_license.txt`.

    Attributes:
        name: the bundle's own.
        authors: who trained it, if they say.
        data_terms: the credit and the terms of their data, if they say.
        survey: of that data.
        source: the bundle whose configs were run.
        start: any bundle whose weights it began with.
    """

    name: str
    authors: str | None
    data_terms: str | None
    survey: Survey
    source: Path
    start: Path | None

    @classmethod
    def of(cls, config: Mapping[str, Any], folder: Path, survey: Survey, source: Path, start: Path | None) -> ModelCard:
        """From the options in a run's config. By default the name is that of its `folder`."""
        name, authors, terms = (_text(config, option) for option in CARD_OPTIONS)
        # MONAI reads metadata as a config, where other characters start a macro or code.
        name = re.sub(r"^\W+", "", name or folder.resolve().name) or "trained"
        return cls(name, authors, terms, survey, source, start)

    def write(self, root: Path, comparison: Comparison | None) -> None:
        write_json(root / METADATA, self._metadata(comparison))
        for name, text in ((CARD, self._card(comparison)), (TERMS, self._terms())):
            with staged(root / name) as scratch:
                scratch.write_text(text, "utf-8")

    @property
    def _origin(self) -> str:
        start = f"the weights of {bundle_name(self.start)}" if self.start else "nothing"
        count = len(self.survey.training)
        return f"Trained from {start} on {count} scans, with the configs of {bundle_name(self.source)}."

    def _metadata(self, comparison: Comparison | None) -> dict[str, Any]:
        metadata = {
            key: deepcopy(value) for key, value in read_json(self.source / METADATA).items() if key in _OF_THE_CONFIGS
        }
        for image in metadata.get("network_data_format", {}).get("inputs", {}).values():
            image["modality"] = "CT" if self.survey.is_ct else "as the training scans"
        metadata |= {
            "name": self.name,
            "version": _VERSION,
            "changelog": {_VERSION: self._origin},
            "task": "Deformable registration of two 3D scans",
            "description": self._origin,
            "authors": self.authors or "Not stated",
            "copyright": f"The configs are under the terms in LICENSE; {TERMS.as_posix()} has those of the weights.",
            "intended_use": _USE,
            "data_source": " ".join(self.survey.sentences()),
            "data_summary": self.survey.summary(),
            "monai_version": monai.__version__,
            "pytorch_version": torch.__version__.partition("+")[0],
            "numpy_version": np.__version__,
            "required_packages_version": {"monai_ext": __version__},
            "monai_ext_format": FORMAT_VERSION,
        }
        if not (self.source / "LICENSE").is_file():
            metadata["copyright"] = f"{TERMS.as_posix()} has the terms of the weights."
        if comparison is None:
            return metadata
        return metadata | {
            "eval_metrics": comparison.means()[comparison.trained],
            "comparison": {
                "pairs": comparison.pairs,
                "means": comparison.means(),
                "flattered": list(comparison.flattered),
                "use": comparison.choice(),
                "advice": " ".join(comparison.advice()),
            },
        }

    def _card(self, comparison: Comparison | None) -> str:
        scores = ["It has not been scored."]
        if comparison is not None:
            scores = ["On the validation subjects:", "\n".join(comparison.table()), _wrapped(*comparison.advice())]
        blocks = [
            f"# {self.name}",
            _wrapped("Registers two 3D scans.", self._origin, f"Authors: {self.authors or 'not stated'}."),
            "```sh\nmonai-ext register FIXED MOVING --output_dir DIR --bundle THIS_FOLDER\n```",
            "## Intended use",
            _USE,
            "## Data",
            _wrapped(*self.survey.sentences(), f"[{TERMS.name}]({TERMS.name}) has the credit and the terms."),
            "## Scores",
            *scores,
        ]
        return "\n\n".join(blocks) + "\n"

    def _terms(self) -> str:
        blocks = [
            _wrapped(
                f"The weights of {self.name} were trained on {len(self.survey.training)} scans, none of which is part "
                "of this bundle. The credit and the terms of those scans:"
            ),
            self.data_terms or _NO_TERMS,
        ]
        if self.start and (self.start / TERMS).is_file():
            blocks += [
                _wrapped(
                    f"The weights began as those of {bundle_name(self.start)}, so its credit and terms apply too:"
                ),
                (self.start / TERMS).read_text("utf-8", "replace").rstrip(),
            ]
        elif self.start:
            blocks.append(_wrapped(f"The weights began as those of {bundle_name(self.start)}, which states no terms."))
        return "\n\n".join(blocks) + "\n"


def _text(config: Mapping[str, Any], option: str) -> str | None:
    value = config.get(option)
    if isinstance(value, (bool, dict)):
        raise InputError(f"--{option} must be text, got {value!r}")
    return None if value is None else ", ".join(map(str, value)) if isinstance(value, (list, tuple)) else str(value)


def _wrapped(*sentences: str) -> str:
    return textwrap.fill(" ".join(sentences), 120, break_long_words=False, break_on_hyphens=False)
