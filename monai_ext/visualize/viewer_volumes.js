// The volumes that report_volumes.py packed. They are isotropic, and indexed toward right, anterior and superior.
const data = JSON.parse(document.getElementById("data").textContent);
const SHAPE = data.volumes.fixed.shape;
const ARRAYS = { uint8: Uint8Array, int16: Int16Array, uint32: Uint32Array };
const volumes = {};
const layers = {};
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

async function unpack({ shape, type, bytes }) {
  const packed = Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  return { shape, values: new ARRAYS[type](await new Response(stream).arrayBuffer()) };
}

async function unpackAll() {
  for (const [name, volume] of Object.entries(data.volumes)) volumes[name] = await unpack(volume);
  for (const [role, own] of Object.entries(data.layers)) layers[role] = await Promise.all(own.map(unpack));
}

function at({ shape, values }, [i, j, k], channel = 0) {
  return values[((channel * shape[0] + i) * shape[1] + j) * shape[2] + k];
}

// The value of a coarser volume at a voxel of the fixed one, interpolated linearly.
function between(volume, voxel, channel = 0) {
  const place = volume.shape.map((size, axis) => clamp(((voxel[axis] + 0.5) * size) / SHAPE[axis] - 0.5, 0, size - 1));
  let sum = 0;
  for (let corner = 0; corner < 8; corner++) {
    const index = place.map((along, axis) => Math.floor(along) + ((corner >> axis) & 1));
    const weight = index.reduce((product, along, axis) => product * (1 - Math.abs(along - place[axis])), 1);
    if (weight > 0) sum += weight * at(volume, index, channel);
  }
  return sum;
}

const labelsAt = (role, voxel) => layers[role].map((layer) => data.labels[at(layer, voxel) - 1]).filter(Boolean);
const transformed = (rows, [i, j, k]) => rows.map((row) => row[0] * i + row[1] * j + row[2] * k + row[3]);
