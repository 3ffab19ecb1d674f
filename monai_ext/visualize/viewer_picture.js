const WIDTH = 600;

// One plane of one column. Its pixels x and y are the plane's voxels, and both run against their index.
class Picture {
  constructor(canvas, plane, column, view) {
    Object.assign(this, { canvas, plane, column, view, context: canvas.getContext("2d") });
    [this.width, this.height] = [SHAPE[plane.across], SHAPE[plane.down]];
    [canvas.width, canvas.height] = [WIDTH, Math.round(WIDTH * clamp(this.height / this.width, 0.6, 1.1))];
  }

  // Canvas pixels for each voxel.
  get scale() {
    return this.view.zoom * Math.min(WIDTH / this.width, this.canvas.height / this.height);
  }

  // The x and y in the middle of the canvas: the view's center, unless that would leave a side empty.
  get middle() {
    return this.pixelOf(this.view.center).map((along, axis) => {
      const size = [this.width, this.height][axis];
      const half = Math.min([WIDTH, this.canvas.height][axis] / this.scale, size) / 2;
      return clamp(along, half, size - half);
    });
  }

  pixelOf(voxel) {
    return [this.width - 0.5 - voxel[this.plane.across], this.height - 0.5 - voxel[this.plane.down]];
  }

  voxelAt(x, y) {
    const voxel = [...this.view.cursor];
    [voxel[this.plane.across], voxel[this.plane.down]] = [this.width - 1 - x, this.height - 1 - y];
    return voxel;
  }

  // The x and y under the pointer, with their fractions.
  pixelUnder(event) {
    const box = this.canvas.getBoundingClientRect();
    const offsets = [event.clientX - box.left - box.width / 2, event.clientY - box.top - box.height / 2];
    return this.middle.map((along, axis) => along + (offsets[axis] * WIDTH) / box.width / this.scale);
  }

  voxelUnder(event) {
    const [x, y] = this.pixelUnder(event).map(Math.floor);
    return x >= 0 && y >= 0 && x < this.width && y < this.height ? this.voxelAt(x, y) : null;
  }

  color(voxel) {
    const { mode, flipped } = this.view;
    const [fixed, own] = [at(volumes.fixed, voxel), at(volumes[this.column], voxel)];
    // Flipping swaps an overlay's colors, because the fixed scan over itself would be all gray.
    if (mode === "overlay") return flipped ? [own, fixed, own] : [fixed, own, fixed];
    const gray = flipped !== (mode === "carried") ? fixed : own;
    return MAPS[mode] && this.column === "after" ? painted(MAPS[mode], voxel, gray) : [gray, gray, gray];
  }

  // The image and the outlines, kept while the view only moves.
  slice() {
    const key = [this.view.cursor[this.plane.through], this.view.mode, this.view.flipped].join();
    if (this.kept?.key === key) return this.kept;
    const { width, height } = this;
    const pixels = new ImageData(width, height);
    for (let y = 0; y < height; y++) {
      for (let x = 0; x < width; x++) pixels.data.set([...this.color(this.voxelAt(x, y)), 255], 4 * (y * width + x));
    }
    const isEmpty = pixels.data.every((value, place) => !value || place % 4 === 3);
    const image = new OffscreenCanvas(width, height);
    image.getContext("2d").putImageData(pixels, 0, 0);
    const trace = (role) => layers[role].flatMap((layer) => [...traceOutlines((x, y) => at(layer, this.voxelAt(x, y)), width, height)]);
    return (this.kept = { key, image, isEmpty, fixed: trace("fixed"), moving: this.column === "fixed" ? [] : trace(this.column) });
  }

  draw() {
    const { context, canvas, view, scale, middle } = this;
    const slice = this.slice();
    context.reset();
    context.setTransform(scale, 0, 0, scale, WIDTH / 2 - middle[0] * scale, canvas.height / 2 - middle[1] * scale);
    context.drawImage(slice.image, 0, 0);
    if (view.grid && this.column === "after") this.drawGrid();
    if (view.fixedOutlines) this.drawOutlines(slice.fixed, [7 / scale, 6 / scale]);
    if (view.outlines) this.drawOutlines(slice.moving, []);
    if (view.points && this.column === "fixed") this.drawPoints();
    if (view.crosshair) this.drawCrosshair();
    context.resetTransform();
    this.drawWords(slice.isEmpty);
  }

  drawOutlines(paths, dashes) {
    const { context, view } = this;
    context.save();
    context.setLineDash(dashes);
    for (const [number, path] of paths) {
      const label = data.labels[number - 1];
      context.globalAlpha = view.chosen && view.chosen !== label ? 0.3 : 1;
      context.lineWidth = (view.chosen === label ? 4.5 : 2.5) / this.scale;
      context.strokeStyle = label.color;
      context.stroke(path);
    }
    context.restore();
  }

  // Where a regular grid of the fixed scan lies in the moving scan, without the mean shift.
  drawGrid() {
    const { context, plane, width, height } = this;
    const place = (x, y) => [plane.across, plane.down].map((axis, n) => [x, y][n] + 0.5 - between(volumes.field, this.voxelAt(x, y), axis) / 32);
    const gap = 2 * Math.max(1, Math.round(Math.max(width, height) / 44));
    context.beginPath();
    for (let y = 0; y < height; y += gap) for (let x = 0; x < width; x += 2) context[x ? "lineTo" : "moveTo"](...place(x, y));
    for (let x = 0; x < width; x += gap) for (let y = 0; y < height; y += 2) context[y ? "lineTo" : "moveTo"](...place(x, y));
    Object.assign(context, { strokeStyle: "#4fd8ffb0", lineWidth: 1.5 / this.scale }).stroke();
  }

  drawPoints() {
    const gap = Math.cbrt(volumes.fixed.values.length / data.points.length);
    const size = 6 / this.scale;
    this.context.fillStyle = "#ff3b30";
    for (const point of data.points) {
      if (Math.abs(point[this.plane.through] - this.view.cursor[this.plane.through]) > gap / 2) continue;
      this.context.fillRect(...this.pixelOf(point).map((along) => along - size / 2), size, size);
    }
  }

  // Open in the middle, so that it hides nothing of what it points at.
  drawCrosshair() {
    const { context, width, height } = this;
    const [[x, y], gap] = [this.pixelOf(this.view.cursor), 22 / this.scale];
    context.beginPath();
    for (const [left, top, right, bottom] of [[0, y, x - gap, y], [x + gap, y, width, y], [x, 0, x, y - gap], [x, y + gap, x, height]]) {
      context.moveTo(left, top);
      context.lineTo(right, bottom);
    }
    Object.assign(context, { strokeStyle: "#ffe45c90", lineWidth: 1.5 / this.scale }).stroke();
  }

  // The patient's sides, a scale bar of a round length, and why a picture is black.
  drawWords(isEmpty) {
    const { context, canvas: { height } } = this;
    const room = ((WIDTH / 4) * data.spacing) / this.scale;
    const millimeters = [5, 2, 1].map((step) => step * 10 ** Math.floor(Math.log10(room))).find((length) => length <= room);
    const length = (millimeters / data.spacing) * this.scale;
    Object.assign(context, { font: "bold 22px sans-serif", textAlign: "center", textBaseline: "middle", fillStyle: "#ffe45c" });
    Object.assign(context, { strokeStyle: "#000", lineWidth: 4, lineJoin: "round" });
    const write = (...what) => (context.strokeText(...what), context.fillText(...what));
    [[14, height / 2], [WIDTH - 14, height / 2], [WIDTH / 2, 16], [WIDTH / 2, height - 14]].forEach((place, side) => write(this.plane.sides[side], ...place));
    context.fillStyle = "#fff";
    if (isEmpty) write("This slice is empty", WIDTH / 2, height / 4);
    context.textAlign = "left";
    write(`${millimeters} mm`, 14, height - 32);
    context.strokeRect(14, height - 16, length, 5);
    context.fillRect(14, height - 16, length, 5);
    this.canvas.ariaLabel = `${this.plane.name}, ${this.column}; the scale bar is ${millimeters} mm`;
  }
}
