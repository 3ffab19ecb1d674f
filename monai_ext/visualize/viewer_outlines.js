// The closed outline of each label in a slice, as a Map from its number to a path. Whole paths can be dashed.
function traceOutlines(labelAt, width, height) {
  const known = (x, y) => (x < 0 || y < 0 || x >= width || y >= height ? 0 : labelAt(x, y));
  const corner = (x, y) => y * (width + 1) + x;
  const edges = new Map(); // For each label, from a pixel's corner to the next ones, clockwise.
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const label = labelAt(x, y);
      if (!label) continue;
      if (!edges.has(label)) edges.set(label, new Map());
      const own = edges.get(label);
      const corners = [corner(x, y), corner(x + 1, y), corner(x + 1, y + 1), corner(x, y + 1)];
      [known(x, y - 1), known(x + 1, y), known(x, y + 1), known(x - 1, y)].forEach((neighbor, side) => {
        if (neighbor !== label) own.set(corners[side], [...(own.get(corners[side]) ?? []), corners[(side + 1) % 4]]);
      });
    }
  }
  return new Map([...edges].map(([label, own]) => [label, joined(own, width + 1)]));
}

// Through the middles of the edges, which takes off the pixels' steps.
function joined(edges, stride) {
  const path = new Path2D();
  for (const [start, ends] of edges) {
    if (!ends.length) continue;
    for (let from = start, step = "moveTo"; edges.get(from).length; step = "lineTo") {
      const to = edges.get(from).pop();
      path[step](((from % stride) + (to % stride)) / 2, (Math.floor(from / stride) + Math.floor(to / stride)) / 2);
      from = to;
    }
    path.closePath();
  }
  return path;
}
