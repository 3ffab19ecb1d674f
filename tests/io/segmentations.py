import numpy as np

from monai_ext.geometry import RAS_TO_LPS


def write_segmentation(path, grid, segments):
    """As 3D Slicer saves one. Each segment is its name, layer, value and mask; the n-th has the color (1, n / 5, 0)."""
    voxels, fields = np.zeros((1 + max(layer for _, layer, _, _ in segments), *grid.shape), "u1"), []
    for n, (name, layer, value, mask) in enumerate(segments):
        voxels[layer][mask] = value
        own = {"ID": f"s{n}", "Name": name, "Color": f"1 {n / 5} 0", "Layer": layer, "LabelValue": value}
        fields += [f"Segment{n}_{key}:={text}".replace("\\", "\\\\") for key, text in own.items()]
        fields.append(f"Segment{n}_Extent:=1 2 1 2 1 2")
    *axes, origin = (str(tuple(column)).replace(" ", "") for column in (RAS_TO_LPS @ grid.affine)[:3].T.tolist())
    is_layered = len(voxels) > 1
    lines = [
        "NRRD0004\ntype: unsigned char\nencoding: raw",
        f"dimension: {3 + is_layered}\nspace: left-posterior-superior",
        f"sizes: {' '.join(map(str, voxels.shape if is_layered else grid.shape))}",
        f"space directions: {'none ' * is_layered}{' '.join(axes)}",
        f"kinds: {'list ' * is_layered}domain domain domain\nspace origin: {origin}",
        "Segmentation_ConversionParameters:=Reference image geometry|1;0;0|\nPatientName:=Doe",
    ]
    path.write_bytes("\n".join([*lines, *fields, "\n"]).encode() + voxels.tobytes("F"))
    return path
