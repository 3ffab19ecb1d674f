"""`monai-ext install_label`."""

from __future__ import annotations

from pathlib import Path


def install_label(
    bundle: str, *, app: str, atlas: str, atlas_label: str, label_names: str | None = None, name: str | None = None
) -> None:
    """Install a bundle into MONAI Label's monaibundle app, to propagate an atlas's labels.

    Args:
        bundle: a shipped bundle's name, or a bundle's folder.
        app: the folder of the monaibundle app.
        atlas: the scan whose labels are propagated, unless a request names another.
        atlas_label: its label map.
        label_names: such as "1=spleen,6=liver", or a JSON file from ids to names.
        name: of the model in the app; by default the bundle's.
    """
    from monai_ext.monai_label import install

    folder = install(bundle, Path(app), atlas, atlas_label, label_names, name)
    print(f"Installed {folder}; start the server with --conf models {folder.name}")
