// The color maps. Their scales are the same in every report.
const [NO_DATA, FOLDED] = [0, 1];
const FOLD_COLOR = [255, 255, 0];
const signed = (value) => (Math.round(value) > 0 ? "+" : "") + Math.round(value);

// Each has the `value` at a voxel, a value's `share` of the way along its `colors`, and the `words` for one.
const MAPS = {
  growth: {
    title: "Growth, moving to fixed, %",
    colors: [[20, 60, 220], [90, 170, 255], [235, 235, 235], [255, 150, 80], [215, 20, 20]],
    ticks: [-75, -50, 0, 100, 300],
    tick: signed,
    value: (voxel) => (at(volumes.growth, voxel) === FOLDED ? NaN : 100 * 2 ** ((at(volumes.growth, voxel) - 128) / 63) - 100),
    share: (percent) => 0.5 + Math.log2(1 + percent / 100) / 4,
    words: (percent) => {
      const beyond = percent >= 300 ? " or more" : percent <= -75 ? " or less" : "";
      return isNaN(percent) ? "folded" : `growth ${signed(percent)} %${beyond}`;
    },
  },
  uncertainty: {
    title: "Error to expect, mm",
    colors: [[60, 40, 150], [140, 41, 150], [222, 73, 104], [254, 159, 70], [252, 253, 150]],
    ticks: [0, 1, 2, 5, 10],
    tick: String,
    value: (voxel) => between(volumes.uncertainty, voxel) / 100,
    share: (millimeters) => Math.sqrt(millimeters / 10),
    words: (millimeters) => `uncertainty ${millimeters.toFixed(1)} mm`,
  },
};

const holdsData = (voxel) => at(volumes.growth, voxel) !== NO_DATA;

// The scan only shades a map's color, so that the color can be found on the bar.
function painted(map, voxel, gray) {
  if (!holdsData(voxel)) return [gray, gray, gray];
  const value = map.value(voxel);
  if (isNaN(value)) return FOLD_COLOR;
  const place = clamp(map.share(value), 0, 1) * (map.colors.length - 1);
  const [low, high] = [map.colors[Math.floor(place)], map.colors[Math.ceil(place)]];
  return low.map((part, channel) => (part + (high[channel] - part) * (place % 1)) * (0.55 + (0.45 * gray) / 255));
}

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addColorBar(parent, map) {
  add(parent, "span", { textContent: map.title });
  const bar = add(parent, "span", { id: "colorbar" });
  bar.style.backgroundImage = `linear-gradient(to right, ${map.colors.map((color) => `rgb(${color})`)})`;
  for (const value of map.ticks) add(bar, "span", { textContent: map.tick(value) }).style.left = `${100 * map.share(value)}%`;
}
