"use strict";
// Whatever comes from the model goes into text nodes and `title` properties, never into markup.

const { summary, report, rows } = JSON.parse(document.getElementById("data").textContent);
const ROW = 26, LANE = 13, MAX_LANES = 14;
const PRECISIONS = {
  float32: "#4f83cc", float16: "#35a7b8", int16: "#8d6bd1", int8: "#3fa36b", uint8: "#3fa36b",
  int4: "#e0a126",
};
const DEVICES = ["#2f8f5b", "#8d6bd1", "#35a7b8"], HOST = "#c8553d", OTHER = "#9099a6";

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(child => child != null));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const div = (className, ...children) => element("div", { className }, ...children);
const painted = (className, colour, ...children) =>
  element("span", { className, style: `background:${colour}` }, ...children);
const short = x => x == null ? "" : String(Number(x.toPrecision(3)));
const most = values => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = values => -most(values.map(x => -x));

function scaled(x, units) {
  const step = Math.max(0, Math.min(3, Math.floor(Math.log10(x || 1) / 3)));
  return `${short(x / 1000 ** step)}${units[step]}`;
}
const bytes = x => scaled(x, [" B", " kB", " MB", " GB"]);
const count = x => scaled(x, ["", " k", " M", " G"]);

// A layer's precision is that of its weights, if it has any.
const precisionOf = row => row.weights || row.type;
const precisionColour = row => PRECISIONS[precisionOf(row)] ?? OTHER;

function deviceColour(device) {
  const place = report.placement.targets.indexOf(device);
  return place < 0 || (place > 0 && device === "cpu") ? HOST : DEVICES[place % DEVICES.length];
}

function tiles() {
  const outputs = report.outputs ?? report.quantization?.outputs ?? [];
  const decibels = outputs.map(output => output.decibels).filter(x => x != null);
  const verdict = report.verification, placement = report.placement;
  const sum = field => rows.reduce((total, row) => total + (row[field] ?? 0), 0);
  const first = placement?.targets[0];
  const total = placement && Object.values(placement.op_counts).reduce((a, b) => a + b, 0);
  const figures = {
    "File": report.bytes && bytes(report.bytes),
    "Ops": rows.filter(row => row.op !== "input").length.toLocaleString("en"),
    "Multiply-adds": count(sum("macs")),
    "Peak activations": bytes(most([0, ...rows.map(row => row.live ?? 0)])),
    "Signal to noise": decibels.length && `${least(decibels).toFixed(1)} dB`,
    "Float error": verdict !== undefined && (verdict?.error?.toExponential(1) ?? "unverified"),
    [`Ops on ${first}`]: placement && `${placement.op_counts[first] ?? 0} of ${total}`,
  };
  const shown = Object.entries(figures).filter(([, figure]) => figure);
  return div("tiles", ...shown.map(([name, figure]) =>
    div("card", div("faint", name), element("b", {}, figure))));
}

// A frame with a labelled vertical scale. Returns it, and the map from values to pixels.
const WIDTH = 580, HEIGHT = 150, LEFT = 58, TOP = 8, BOTTOM = 130;

function frame(low, high, format) {
  const y = value => BOTTOM - (value - low) / (high - low || 1) * (BOTTOM - TOP);
  const svg = shape("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img" });
  for (const tick of [low, low < -high / 4 && high > -low / 4 ? 0 : (low + high) / 2, high]) {
    svg.append(shape("line", { class: "rule", x1: LEFT, x2: WIDTH, y1: y(tick), y2: y(tick) }),
      shape("text", { x: LEFT - 6, y: y(tick) + 4, "text-anchor": "end" }, format(tick)));
  }
  return [svg, y];
}

// The magnitude past which values would flatten the rest, as a mask's -1e9 does: the last before
// a hundredfold gap in the upper half.
function usualReach(values) {
  const sizes = values.map(Math.abs).filter(Boolean).sort((a, b) => a - b);
  return sizes.find((size, n) => 2 * n + 2 >= sizes.length && sizes[n + 1] > 100 * size) ?? Infinity;
}

// One bar for each op, from `span(row)[0]` to `[1]`, cut off at `reach`. A colour's are one path.
function byLayer(title, caption, span, format, reveal, reach = () => Infinity) {
  const spans = rows.map(span), all = spans.filter(Boolean).flat();
  if (!all.some(Boolean)) return null;
  const limit = reach(all), cut = x => Math.max(-limit, Math.min(limit, x)), shown = all.map(cut);
  if (all.some(x => x !== cut(x))) caption += `; cut off at ${format(limit)}`;
  const [svg, y] = frame(Math.min(0, least(shown)), Math.max(0, most(shown)), format);
  const pitch = (WIDTH - LEFT) / rows.length, paths = new Map();
  spans.forEach((ends, index) => {
    const colour = precisionColour(rows[index]), x = LEFT + (index + 0.5) * pitch;
    const [from, to] = (ends ?? []).map(end => y(cut(end)));
    if (ends) paths.set(colour, `${paths.get(colour) ?? ""}M${x} ${from}V${to}`);
  });
  for (const [stroke, d] of paths) {
    svg.append(shape("path", { d, stroke, "stroke-width": Math.max(0.7, Math.min(24, pitch * 0.75)) }));
  }
  svg.append(shape("text", { x: WIDTH, y: HEIGHT - 4, "text-anchor": "end" }, "ops, in running order"));
  const note = div("faint", caption);
  const under = event => {
    const box = svg.getBoundingClientRect(), x = (event.clientX - box.left) * WIDTH / box.width;
    return Math.max(0, Math.min(rows.length - 1, Math.floor((x - LEFT) / pitch)));
  };
  svg.onmousemove = event => {
    const index = under(event), ends = (spans[index] ?? []).filter((x, end) => end || x);
    note.textContent = `${ends.map(format).join(" to ")} ${rows[index].op} ${rows[index].name}`;
  };
  svg.onmouseleave = () => { note.textContent = caption; };
  svg.onclick = event => reveal(under(event));
  return div("card", element("h2", {}, title), note, svg);
}

function sizeAgainstAccuracy() {
  const search = report.quantization?.search;
  const points = search?.candidates.filter(point => point.score != null);
  if (!points?.length) return null;
  const scores = points.map(point => point.score), sizes = points.map(point => Math.log(point.bytes));
  const [svg, y] = frame(least(scores), most(scores), short);
  const x = size => LEFT + 30 + (Math.log(size) - least(sizes))
    / (most(sizes) - least(sizes) || 1) * (WIDTH - LEFT - 60);
  const line = points.map(point => `${x(point.bytes)},${y(point.score)}`).join(" ");
  svg.append(shape("polyline", { points: line, fill: "none", stroke: OTHER }));
  let labelled = -Infinity;
  for (const { bytes: size, score, chosen } of points) {
    const dot = { cx: x(size), cy: y(score), r: chosen ? 6 : 4, fill: chosen ? "#d9622b" : OTHER };
    svg.append(shape("circle", dot, shape("title", {}, `${bytes(size)}: ${score.toFixed(2)}`)));
    if (x(size) - labelled < 55) continue;
    labelled = x(size);
    svg.append(shape("text", { x: labelled, y: HEIGHT - 4, "text-anchor": "middle" }, bytes(size)));
  }
  const caption = `Files tried, and the one chosen: ${search.budget}`;
  return div("card", element("h2", {}, "Size against accuracy"), div("faint", caption), svg);
}

function noisiestLayers(reveal) {
  const layers = report.quantization?.worst_layers;
  if (!layers?.length) return null;
  const lines = layers.map(({ name, op, decibels }) => {
    const place = rows.findIndex(row => row.op === op && row.name === name.split(";")[0]);
    const line = `${JSON.stringify(name)} = "float32"  # ${op}, ${short(decibels)} dB`;
    return element("pre", { onclick: () => reveal(place) }, line);
  });
  return div("card", element("h2", {}, "Layers that add the most noise"),
    div("faint", "Under [layers] in a --recipe, each line widens one"), ...lines);
}

function charts(reveal) {
  const fromZero = field => row => row[field] ? [0, row[field]] : null;
  return div("charts",
    sizeAgainstAccuracy(),
    byLayer("Error by layer", `Signal to noise against ${report.reference}; higher is better`,
      // Far below 0 dB lies only a mask whose constant was cut on purpose.
      row => row.decibels ? [0, Math.max(row.decibels, -20)] : null, x => `${short(x)} dB`, reveal),
    byLayer("Bytes by layer", "Weights that each op reads", fromZero("bytes"), bytes, reveal),
    byLayer("Activation ranges", `Least and greatest value on ${report.inputs_used}`,
      row => /32|64/.test(row.type) && !/float/.test(row.type) ? null : row.range, // Not indices.
      short, reveal, usualReach),
    byLayer("Memory over time", "Activations that exist while each op runs", fromZero("live"),
      bytes, reveal));
}

// As in a commit graph: each tensor keeps a lane from its maker down to its last reader.
function assignLanes() {
  rows.forEach((row, index) => {
    row.last = index;
    for (const maker of row.reads ?? []) rows[maker].last = index;
  });
  const busyUntil = [];
  rows.forEach((row, index) => {
    const free = busyUntil.findIndex(last => last <= index);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = row.last;
    row.x = 10 + LANE * Math.min(lane, MAX_LANES - 1);
  });
  return 20 + LANE * Math.min(busyUntil.length, MAX_LANES);
}

function drawEdges(first, end, width) {
  const y = index => (index - first + 0.5) * ROW, paths = [], dots = [];
  for (let index = 0; index < end; index++) {
    const row = rows[index];
    const stem = Math.min(row.last - 1, end);
    if (stem > index && stem >= first) paths.push(`M${row.x} ${y(Math.max(index, first - 1))}V${y(stem)}`);
    if (index < first) continue;
    for (const maker of row.reads ?? []) {
      const from = rows[maker].x, middle = y(index - 0.5);
      paths.push(`M${from} ${y(index - 1)}C${from} ${middle} ${row.x} ${middle} ${row.x} ${y(index)}`);
    }
    const ring = row.is_output || row.op === "input" ? { stroke: "currentColor" } : {};
    dots.push(shape("circle", { cx: row.x, cy: y(index), r: 5, fill: precisionColour(row), ...ring }));
  }
  const lines = shape("path", { d: paths.join(""), fill: "none", stroke: OTHER, "stroke-width": 1.3 });
  return shape("svg", { width, height: (end - first) * ROW, style: `top:${first * ROW}px` }, lines, ...dots);
}

function drawRow(row, index, isChosen) {
  const device = "device" in row ? painted("chip", deviceColour(row.device), row.device ?? "nowhere") : "";
  const precision = row.weights && row.weights !== row.type ? `${row.type}, ${row.weights} w` : row.type;
  const cells = [
    "", "\u2003".repeat(row.depth ?? 0) + row.op, row.name, row.shape, precision, device,
    row.bytes ? bytes(row.bytes) : "", row.macs ? count(row.macs) : "",
    row.range?.map(short).join(" … "), row.error === 0 ? "exact" : row.decibels?.toFixed(1),
  ];
  const title = [row.name, row.cause].filter(Boolean).join("\n");
  const properties = { className: isChosen ? "row chosen" : "row", style: `top:${index * ROW}px`, title };
  return element("div", properties, ...cells.map(cell => element("span", {}, cell)));
}

// Only the rows in view exist, so thousands of ops scroll as lightly as ten.
function graph() {
  const width = assignLanes();
  const heads = ["", "Op", "Name", "Shape", "Precision", report.placement ? "Device" : "", "Weights",
    "MACs", "Range", "dB"];
  const sheet = element("div", { className: "sheet", style: `height:${rows.length * ROW}px` });
  const scroller = div("scroller", div("row head", ...heads.map(x => element("span", {}, x))), sheet);
  scroller.style = `--lanes:${width}px;--device:${report.placement ? 70 : 0}px`;
  let chosen = -1;

  function draw() {
    const first = Math.max(0, Math.floor(scroller.scrollTop / ROW) - 10);
    const end = Math.min(rows.length, first + Math.ceil(window.innerHeight / ROW) + 20);
    const inView = rows.slice(first, end).map((row, n) => drawRow(row, first + n, first + n === chosen));
    sheet.replaceChildren(...inView, drawEdges(first, end, width));
  }

  function reveal(index) {
    chosen = index;
    scroller.scrollTop = (index - 5) * ROW;
    scroller.scrollIntoView({ block: "nearest" });
    draw();
  }

  const search = element("input", { type: "search", placeholder: "Find an op (Enter: next)" });
  function find(after) {
    const wanted = search.value.toLowerCase();
    const matches = row => `${row.op} ${row.name} ${row.device ?? ""}`.toLowerCase().includes(wanted);
    const next = rows.findIndex((row, index) => index > after && matches(row));
    const found = next < 0 ? rows.findIndex(matches) : next;
    if (wanted && found >= 0) reveal(found);
  }
  search.oninput = () => find(-1);
  search.onkeydown = event => { if (event.key === "Enter") find(chosen); };
  scroller.onscroll = window.onresize = draw;
  draw();

  const key = (name, className, colour) => element("span", { className: "faint" }, painted(className, colour), name);
  const precisions = new Map(rows.filter(precisionOf).map(row => [precisionOf(row), precisionColour(row)]));
  const legend = [
    ...[...precisions].map(([name, colour]) => key(name, "swatch", colour)),
    ...Object.keys(report.placement?.op_counts ?? {}).map(x => key(x, "swatch device", deviceColour(x))),
  ];
  return [div("card", div("toolbar", element("h2", {}, "Graph"), ...legend, search), scroller), reveal];
}

const title = report.source ?? `${report.b} against ${report.a}`;
const [graphCard, reveal] = graph();
const hasFigures = rows.some(row => row.range);
document.title = `${title} · tensorkiln`;
document.querySelector("main").replaceChildren(
  element("header", {}, div("kicker", `tensorkiln ${report.command}`), element("h1", {}, title),
    hasFigures ? null : div("faint", "LiteRT could not run this layer by layer, so errors and ranges are absent.")),
  tiles(), charts(reveal), noisiestLayers(reveal) ?? "", graphCard,
  element("details", { className: "card", open: rows.length < 200 }, element("summary", {}, "Summary"),
    element("pre", {}, summary)));
