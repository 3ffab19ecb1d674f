// The viewer's state and its controls. `toward` names the two ends of the LPS axis that runs through a plane.
const PLANES = [
  { name: "Axial", through: 2, across: 0, down: 1, sides: "RLAP", toward: "IS" },
  { name: "Coronal", through: 1, across: 0, down: 2, sides: "RLSI", toward: "AP" },
  { name: "Sagittal", through: 0, across: 1, down: 2, sides: "APSI", toward: "RL" },
];
const COLUMNS = { fixed: "Fixed", before: "Moving, before", after: "Moving, after" };
const SWITCHES = ["outlines", "fixedOutlines", "crosshair", "grid", "points"];
const MOST_ZOOM = Math.max(4, Math.max(...SHAPE) / 12);
const view = { mode: "plain", cursor: [...data.start], center: [...data.start], zoom: 1, flipped: false, chosen: null };
const pictures = [];
const control = (id) => document.getElementById(id);

function drawAll() {
  view.mode = control("views").dataset.mode = control("mode").value;
  for (const name of SWITCHES) view[name] = control(name).checked && !control(name).parentElement.hidden;
  for (const title of document.querySelectorAll("[data-title-of]")) title.textContent = columnTitle(title.dataset.titleOf);
  control("headings").dataset.mode = view.mode;
  control("flip").ariaPressed = view.flipped;
  control("zoom").textContent = `${view.zoom.toFixed(1)}\u00d7`;
  for (const button of document.querySelectorAll("[data-label]")) button.ariaPressed = button.dataset.label === view.chosen?.id;
  const place = transformed(data.toLps, view.cursor);
  for (const { name, through, toward } of PLANES) {
    const words = `${Math.abs(place[through]).toFixed(1)} mm ${toward[+(place[through] >= 0)]}`;
    Object.assign(control(name), { value: view.cursor[through], ariaValueText: words });
    control(`${name}-position`).textContent = words;
  }
  for (const picture of pictures) picture.draw();
  showLegend();
  showValues(null);
}

function columnTitle(column) {
  if (view.mode === "carried") return `${view.flipped ? COLUMNS.after : "Fixed"}, with the carried outlines`;
  return view.flipped && column !== "fixed" && view.mode !== "overlay" ? `Fixed, in place of ${column}` : COLUMNS[column];
}

function showLegend() {
  const legend = control("legend");
  const say = (textContent) => add(legend, "span", { textContent });
  const [fixed, moving] = view.flipped ? ["green", "magenta"] : ["magenta", "green"];
  legend.replaceChildren();
  if (MAPS[view.mode]) addColorBar(legend, MAPS[view.mode]);
  if (MAPS[view.mode]) say(view.mode === "growth" ? "Yellow: folded. Unpainted: no data." : "Unpainted: no data.");
  if (view.mode === "overlay") say(`Fixed is ${fixed} and moving is ${moving}; where they agree, gray.`);
  const kinds = [view.outlines && "Solid: moving.", view.fixedOutlines && "Dashed: fixed."].filter(Boolean);
  if (kinds.length) say(kinds.join(" "));
}

// Those under the pointer, or else at the crosshair.
function showValues(pointed, column = "after") {
  const voxel = pointed ?? view.cursor;
  const parts = [];
  if (MAPS[view.mode]) parts.push(holdsData(voxel) ? MAPS[view.mode].words(MAPS[view.mode].value(voxel)) : "no data");
  const names = (role) => labelsAt(role, voxel).map((label) => label.name).join(" and ");
  const [own, moving] = [names("fixed"), names(column === "before" ? "before" : "after")];
  parts.push(...(own === moving ? [own] : [own && `${own} (fixed)`, moving && `${moving} (moving)`]));
  parts.push(`LPS ${transformed(data.toLps, voxel).map((along) => along.toFixed(1)).join(", ")} mm`);
  parts.push(`fixed voxel ${transformed(data.toFixedVoxels, voxel).map(Math.round).join(", ")}`);
  control("values").textContent = `${pointed ? "Pointer" : "Crosshair"}: ${parts.filter(Boolean).join(" \u00b7 ")}`;
}

function change(values) {
  Object.assign(view, values);
  view.zoom = clamp(view.zoom, 1, MOST_ZOOM);
  drawAll();
}

const flip = () => change({ flipped: !view.flipped });
const zoomBy = (factor) => change({ zoom: view.zoom * factor, center: [...view.cursor] });
const showWhole = () => change({ zoom: 1, chosen: null });

function goToSlice(axis, slice) {
  view.center[axis] = view.cursor[axis] = clamp(slice, 0, SHAPE[axis] - 1);
  drawAll();
}

function showLabel(label) {
  const zoom = Math.min(...SHAPE) / (1.6 * label.span + 12);
  change({ chosen: label, cursor: [...label.place], center: [...label.place], zoom });
  const [first, bar] = [control("views"), control("toolbar")].map((one) => one.getBoundingClientRect());
  if (first.top < bar.bottom - 1 || first.top > innerHeight / 2) control("viewer").scrollIntoView();
}

// Moves the view so that the picture's `pixel` comes under the pointer.
function bringUnder(picture, pixel, event) {
  const now = picture.pixelUnder(event);
  view.center = picture.voxelAt(...picture.middle.map((along, axis) => along + pixel[axis] - now[axis] - 0.5));
  drawAll();
}

function listenTo(picture) {
  const { canvas, plane } = picture;
  let held = null;
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    held = { pixel: picture.pixelUnder(event), x: event.clientX, y: event.clientY, isDragged: false };
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    if (held && (held.isDragged ||= Math.hypot(event.clientX - held.x, event.clientY - held.y) > 4)) bringUnder(picture, held.pixel, event);
    showValues(picture.voxelUnder(event), picture.column);
  };
  canvas.onpointerup = (event) => {
    if (held && !held.isDragged && picture.voxelUnder(event)) {
      [view.cursor, view.center] = [picture.voxelUnder(event), picture.voxelUnder(event)];
      drawAll();
    }
    held = null;
  };
  canvas.onpointercancel = () => (held = null);
  canvas.onpointerleave = () => showValues(null);
  canvas.onwheel = (event) => {
    if (!event.shiftKey && !event.ctrlKey) return;
    event.preventDefault();
    if (event.shiftKey) {
      goToSlice(plane.through, view.cursor[plane.through] + Math.sign(event.deltaY || event.deltaX));
    } else {
      const pixel = picture.pixelUnder(event);
      view.zoom = clamp(view.zoom * Math.exp(-clamp(event.deltaY, -25, 25) / 100), 1, MOST_ZOOM);
      bringUnder(picture, pixel, event);
    }
    showValues(picture.voxelUnder(event), picture.column);
  };
}

function addPlane(plane) {
  const section = add(control("views"), "section");
  const label = add(section, "label");
  add(label, "b", { textContent: plane.name });
  add(label, "span", { id: `${plane.name}-position` });
  const oninput = (event) => goToSlice(plane.through, Number(event.target.value));
  add(label, "input", { type: "range", id: plane.name, max: SHAPE[plane.through] - 1, oninput });
  for (const column in COLUMNS) {
    const figure = add(section, "figure", { className: column });
    add(figure, "figcaption").dataset.titleOf = column;
    pictures.push(new Picture(add(figure, "canvas", { id: `${plane.name}-${column}`, role: "img" }), plane, column, view));
  }
}

function connectControls() {
  const keys = { f: flip, "+": () => zoomBy(1.5), "=": () => zoomBy(1.5), "-": () => zoomBy(1 / 1.5), 0: showWhole };
  for (const [id, key] of Object.entries({ flip: "f", zoomIn: "+", zoomOut: "-", whole: "0" })) control(id).onclick = keys[key];
  control("controls").onchange = drawAll;
  control("mode").onchange = ({ target }) => {
    if (![target.value, view.mode].includes("carried")) return;
    control("fixedOutlines").checked = target.value !== "carried"; // The carried outlines start alone.
    control("outlines").checked = true;
  };
  document.addEventListener("keydown", (event) => {
    if (!event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key.toLowerCase()]?.();
  });
  for (const button of document.querySelectorAll("[data-label]:enabled")) {
    button.closest("tr").onclick = () => showLabel(data.labels.find((label) => label.id === button.dataset.label));
  }
  addEventListener("beforeprint", () => document.querySelectorAll("details").forEach((one) => (one.open = true)));
}

unpackAll().then(() => {
  for (const column in COLUMNS) add(control("headings"), "h2", { id: column, className: column }).dataset.titleOf = column;
  PLANES.forEach(addPlane);
  pictures.forEach(listenTo);
  control("mode").querySelector("[value=uncertainty]").disabled = !volumes.uncertainty;
  control("mode").querySelector("[value=carried]").disabled = control("outlines").parentElement.hidden = !layers.after.length;
  control("fixedOutlines").parentElement.hidden = !layers.fixed.length;
  control("points").parentElement.hidden = !data.points.length;
  control("voxel").textContent = data.spacing.toFixed(1);
  connectControls();
  drawAll();
  document.body.dataset.ready = "true";
});
