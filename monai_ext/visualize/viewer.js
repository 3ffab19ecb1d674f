"use strict";
// Volumes are isotropic, and indexed toward right, anterior and superior. Both screen axes run against their index.
const PLANES = [
  { name: "Axial", through: 2, across: 0, down: 1, sides: "RLAP" },
  { name: "Coronal", through: 1, across: 0, down: 2, sides: "RLSI" },
  { name: "Sagittal", through: 0, across: 1, down: 2, sides: "APSI" },
];
const COLUMNS = { fixed: "Fixed", before: "Moving, before", after: "Moving, after" };
const WIDTH = 600;
const data = JSON.parse(document.getElementById("data").textContent);
const control = (id) => document.getElementById(id);
const volumes = {};
const slices = data.start;
let flipped = false;

async function unpack(name, { shape, bytes }) {
  const packed = Uint8Array.from(atob(bytes), (letter) => letter.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
  const buffer = await new Response(stream).arrayBuffer();
  volumes[name] = { shape, values: name === "field" ? new Int16Array(buffer) : new Uint8Array(buffer) };
}

// The nearest value to a voxel of the fixed volume; other volumes may be coarser.
function at({ shape, values }, voxel, channel = 0) {
  let index = channel;
  for (let axis = 0; axis < 3; axis++) {
    index = index * shape[axis] + Math.floor(((voxel[axis] + 0.5) * shape[axis]) / volumes.fixed.shape[axis]);
  }
  return values[index];
}

function voxelAt(plane, x, y) {
  const voxel = [...slices];
  voxel[plane.across] = volumes.fixed.shape[plane.across] - 1 - x;
  voxel[plane.down] = volumes.fixed.shape[plane.down] - 1 - y;
  return voxel;
}

const blend = (gray, tint, share) => tint.map((part) => gray + (part - gray) * share);

function color(column, voxel) {
  const mode = control("mode").value;
  const fixed = at(volumes.fixed, voxel);
  const own = flipped ? fixed : at(volumes[column], voxel);
  if (mode === "overlay" && column !== "fixed") {
    // Flipping swaps the colors, because the fixed scan over itself would be all gray.
    const moving = at(volumes[column], voxel);
    return flipped ? [moving, fixed, moving] : [fixed, moving, fixed];
  }
  if (mode === "growth" && column === "after") {
    const growth = at(volumes.growth, voxel);
    if (growth === 0) return [255, 255, 0];
    return blend(own, growth > 128 ? [255, 40, 30] : [30, 110, 255], 0.8 * (Math.abs(growth - 128) / 127) ** 0.7);
  }
  if (mode === "uncertainty" && column === "after") return blend(own, [255, 120, 0], at(volumes.uncertainty, voxel) / 300);
  return [own, own, own];
}

function drawImage(context, plane, column, width, height) {
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) image.data.set([...color(column, voxelAt(plane, x, y)), 255], 4 * (y * width + x));
  }
  const small = new OffscreenCanvas(width, height);
  small.getContext("2d").putImageData(image, 0, 0);
  context.drawImage(small, 0, 0);
}

function drawOutlines(context, plane, labels, width, height, style) {
  context.beginPath();
  for (let y = 0; y < height - 1; y++) {
    for (let x = 0; x < width - 1; x++) {
      const label = at(labels, voxelAt(plane, x, y));
      if (label !== at(labels, voxelAt(plane, x + 1, y))) context.moveTo(x + 1, y), context.lineTo(x + 1, y + 1);
      if (label !== at(labels, voxelAt(plane, x, y + 1))) context.moveTo(x, y + 1), context.lineTo(x + 1, y + 1);
    }
  }
  context.strokeStyle = style;
  context.stroke();
}

// Where a regular grid of the fixed scan lies in the moving scan, without the mean shift.
function drawGrid(context, plane, width, height) {
  const place = (x, y) => {
    const voxel = voxelAt(plane, x, y);
    return [x + 0.5 - at(volumes.field, voxel, plane.across) / 32, y + 0.5 - at(volumes.field, voxel, plane.down) / 32];
  };
  const gap = 2 * Math.max(1, Math.round(Math.max(width, height) / 44));
  context.beginPath();
  for (let y = 0; y < height; y += gap) for (let x = 0; x < width; x += 2) context[x ? "lineTo" : "moveTo"](...place(x, y));
  for (let x = 0; x < width; x += gap) for (let y = 0; y < height; y += 2) context[y ? "lineTo" : "moveTo"](...place(x, y));
  context.strokeStyle = "#4fd8ffb0";
  context.stroke();
}

function drawPoints(context, plane, width, height) {
  const gap = Math.cbrt(volumes.fixed.values.length / data.points.length);
  const size = 4 * context.lineWidth;
  context.fillStyle = "#ff3b30";
  for (const point of data.points) {
    if (Math.abs(point[plane.through] - slices[plane.through]) > gap / 2) continue;
    context.fillRect(width - 0.5 - point[plane.across] - size / 2, height - 0.5 - point[plane.down] - size / 2, size, size);
  }
}

function draw(plane) {
  const [width, height] = [plane.across, plane.down].map((axis) => volumes.fixed.shape[axis]);
  const scale = WIDTH / Math.max(width, height / 1.2);
  for (const [column, canvas] of Object.entries(plane.canvases)) {
    [canvas.width, canvas.height] = [WIDTH, Math.round(height * scale)];
    const context = canvas.getContext("2d");
    context.setTransform(scale, 0, 0, scale, (WIDTH - width * scale) / 2, 0);
    context.lineWidth = 1.5 / scale;
    drawImage(context, plane, column, width, height);
    if (control("outlines").checked) {
      if (volumes.fixedLabels) drawOutlines(context, plane, volumes.fixedLabels, width, height, "#3fe06a");
      const own = column !== "fixed" && volumes[column + "Labels"];
      if (own) drawOutlines(context, plane, own, width, height, "#ffb020");
    }
    if (control("grid").checked && column === "after") drawGrid(context, plane, width, height);
    if (control("points").checked && column === "fixed") drawPoints(context, plane, width, height);
    context.resetTransform();
    Object.assign(context, { font: "bold 24px sans-serif", fillStyle: "#ffe45c", textAlign: "center", textBaseline: "middle" });
    const places = [[14, canvas.height / 2], [WIDTH - 14, canvas.height / 2], [WIDTH / 2, 16], [WIDTH / 2, canvas.height - 14]];
    places.forEach((place, side) => context.fillText(plane.sides[side], ...place));
  }
  plane.slider.value = slices[plane.through];
}

function drawAll() {
  const legends = {
    plain: "",
    overlay: `Fixed is ${flipped ? "green" : "magenta"} and moving is ${flipped ? "magenta" : "green"}; where they agree, gray.`,
    growth: "Red grew from moving to fixed and blue shrank, up to fourfold; yellow is folded.",
    uncertainty: `Orange rises from 0 to ${data.largestUncertainty?.toFixed(1)} mm.`,
  };
  const outlines = volumes.afterLabels && control("outlines").checked ? " Outlines: fixed green, moving amber." : "";
  control("legend").textContent = legends[control("mode").value] + outlines;
  for (const [column, title] of Object.entries(COLUMNS)) {
    const isReplaced = flipped && column !== "fixed" && control("mode").value !== "overlay";
    control(column).textContent = isReplaced ? `Fixed, in place of ${column}` : title;
  }
  PLANES.forEach(draw);
}

function flip() {
  flipped = !flipped;
  drawAll();
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addPlane(plane) {
  const last = volumes.fixed.shape[plane.through] - 1;
  const goTo = (slice) => {
    slices[plane.through] = Math.min(Math.max(slice, 0), last);
    draw(plane);
  };
  const scroll = (event) => {
    if (!event.shiftKey) return;
    event.preventDefault();
    goTo(slices[plane.through] + Math.sign(event.deltaY || event.deltaX));
  };
  plane.canvases = {};
  for (const column in COLUMNS) {
    plane.canvases[column] = add(control("views"), "canvas", { id: `${plane.name}-${column}`, onclick: flip, onwheel: scroll });
  }
  const label = add(control("views"), "label", { textContent: plane.name });
  plane.slider = add(label, "input", { type: "range", id: plane.name, max: last, oninput: () => goTo(Number(plane.slider.value)) });
}

Promise.all(Object.entries(data.volumes).map(([name, volume]) => unpack(name, volume))).then(() => {
  for (const column in COLUMNS) add(control("views"), "h2", { id: column });
  PLANES.forEach(addPlane);
  control("mode").querySelector("[value=uncertainty]").disabled = !volumes.uncertainty;
  control("outlines").disabled = !volumes.afterLabels;
  control("points").disabled = !data.points.length;
  control("controls").onchange = drawAll;
  control("flip").onclick = flip;
  document.addEventListener("keydown", (event) => {
    if (event.key.toLowerCase() === "f" && !event.ctrlKey && !event.metaKey && !event.altKey) flip();
  });
  drawAll();
  document.body.dataset.ready = "true";
});
