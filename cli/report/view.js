// Shows the data. Names come from the model, so they enter the page only as text nodes.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const BOX_WIDTH = 264, LINE = 15, PADDING = 9;
const allSteps = data.steps.reduce((sum, step) => sum + step.ms, 0);
const slowest = data.steps.reduce((most, step) => Math.max(most, step.ms), 0);

function add(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(parent.namespaceURI, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(text);
  return element;
}

function bytesText(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB"][power]}`;
}
const timeText = (ms) => ms >= 1 ? `${ms.toFixed(2)} ms` : `${(ms * 1000).toFixed(1)} µs`;
const countText = (count) => count.toLocaleString('en', {maximumSignificantDigits: 3});
const overFloor = (step) => step.floor_ms > 0 ? step.ms / step.floor_ms : 0;
const overFloorText = (step) => step.floor_ms > 0 ? `${overFloor(step).toFixed(1)}×` : '';
const allFloors = data.steps.reduce((sum, step) => sum + step.floor_ms, 0);
const bytesOf = (tensors) => tensors.reduce((sum, tensor) => sum + tensor.bytes, 0);
const typesOf = (tensors) => [...new Set(tensors.map((tensor) => tensor.dtype))].join(", ");
const listOf = (tensors) =>
  tensors.map((tensor) => `${tensor.name}: ${tensor.type}, ${bytesText(tensor.bytes)}`).join("\n");

const ruler = document.createElement("canvas").getContext("2d");
/** Leaves out the middle, since exporters' names start alike. */
function fitted(text, width, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  let shown = text;
  for (let kept = Math.min(text.length, 90); kept > 3 && ruler.measureText(shown).width > width; --kept)
    shown = `${text.slice(0, kept / 3)}…${text.slice(-2 * kept / 3)}`;
  return shown;
}

function portBox(role, tensor) {
  return {
    kind: "port", title: tensor.name, lines: [[tensor.type, role]],
    facts: {"Role": role, "Type": tensor.type, "Memory": bytesText(tensor.bytes)},
  };
}

function stepBox(step, index) {
  const more = step.nodes.length > 1 ? `+${step.nodes.length - 1}` : "";
  const written = step.outputs.length > 0 ? bytesText(bytesOf(step.outputs)) : "";
  return {
    step,
    number: index + 1,
    kind: step.on_host ? 'host' : '',
    title: step.operations,
    lines: [
      [step.nodes[0] ?? '', more], [step.kernel, step.on_host ? 'host' : ''],
      [step.outputs[0]?.type ?? '', written]
    ],
    facts: {
      'Time': `${timeText(step.ms)}, ${(100 * step.ms / (allSteps || 1)).toFixed(1)}% of all steps`,
      'Rounds': step.rounds > 1 ? `${step.rounds}, which the times and the work add up` : '',
      'Floor': step.floor_ms > 0 ?
          `${timeText(step.floor_ms)}; it takes ${overFloorText(step)} that` :
          '',
      'Least work': step.bytes > 0 ?
          `${bytesText(step.bytes)} moved, ${countText(step.arithmetic)} operations` :
          '',
      'Kernel': step.kernel + (step.on_host ? ' (on the host)' : ''),
      'Precision': [typesOf(step.inputs), typesOf(step.outputs)].filter(Boolean).join(' → '),
      'Reads': listOf(step.inputs),
      'Writes': listOf(step.outputs),
      'ONNX nodes': step.nodes.join('\n') || 'none: it converts or copies an input or output',
    },
  };
}

/** Each stage numbers its tensors anew, so a name means its latest writer. Control flow names no
    tensors, so its edges show only order: from what is not read yet, to what has no other source. */
function connect() {
  const boxes = [], edges = [], writers = new Map(), unread = new Set();
  let control = null;
  const append = (box, reads, writes) => {
    const known = new Set(reads.map((tensor) => writers.get(tensor.name)));
    const lacksSource = known.delete(undefined) || known.size === 0;
    const isControl = box.step?.outputs.length === 0;
    const guessed = isControl ? [...unread] : control && lacksSource ? [control] : [];
    for (const from of [...known, ...guessed]) {
      edges.push({from, to: box, kind: known.has(from) ? "" : "order"});
      unread.delete(from);
    }
    unread.add(box);
    if (isControl) control = box;
    for (const tensor of writes) writers.set(tensor.name, box);
    boxes.push(Object.assign(box, {width: BOX_WIDTH, height: (box.lines.length + 1) * LINE + 12}));
  };
  for (const tensor of data.inputs) append(portBox("input", tensor), [], [tensor]);
  data.steps.forEach((step, index) => append(stepBox(step, index), step.inputs, step.outputs));
  for (const tensor of data.outputs) append(portBox("output", tensor), [tensor], []);
  return {boxes, edges};
}

const {boxes, edges} = connect();
const steps = boxes.filter((box) => box.step);
const size = layOut(boxes, edges);

function drawBox(box) {
  box.element = add(byId("graph"), "g", {
    class: `box ${box.kind}`, transform: `translate(${box.x - box.width / 2},${box.y})`,
  });
  const outline = {width: box.width, height: box.height, rx: box.step ? 5 : 16};
  add(box.element, "title", {}, box.title);
  add(box.element, "rect", {class: "frame", ...outline});
  if (box.step)
    add(box.element, "rect", {class: "heat", opacity: 0.85 * box.step.ms / (slowest || 1), ...outline});
  const heading = [box.title, box.step ? timeText(box.step.ms) : ""];
  [heading, ...box.lines].forEach(([left, right], line) => {
    const y = (line + 1) * LINE + 2, room = box.width - 2 * PADDING - right.length * 7 - 6;
    add(box.element, "text", {class: line === 0 ? "title" : "", x: PADDING, y},
        fitted(left, room, line === 0 ? "600 12px" : "11px"));
    add(box.element, "text", {class: "right", x: box.width - PADDING, y}, right);
  });
  box.element.onclick = () => choose(box);
}

function choose(chosen) {
  for (const box of boxes) {
    box.element.classList.toggle("chosen", box === chosen);
    box.row?.classList.toggle("chosen", box === chosen);
  }
  for (const edge of edges)
    edge.element.classList.toggle("chosen", edge.from === chosen || edge.to === chosen);
  byId("details").replaceChildren();
  add(byId("details"), "h2", {}, (chosen.step ? `Step ${chosen.number}: ` : "") + chosen.title);
  const list = add(byId("details"), "dl");
  for (const [name, value] of Object.entries(chosen.facts)) {
    if (!value) continue;
    add(list, "dt", {}, name);
    add(list, "dd", {}, value);
  }
  chosen.row?.scrollIntoView({block: "nearest"});
}

function reveal(box) {
  choose(box);
  box.element.scrollIntoView({block: "center", inline: "center"});
}

const COLUMNS = [
  {name: 'Step', key: (box) => box.number, text: (box) => box.number},
  {name: 'Operations', key: (box) => box.title},
  {name: 'Kernel', key: (box) => box.step.kernel},
  {
    name: 'Writes',
    key: (box) => -bytesOf(box.step.outputs),
    text: (box) => bytesText(bytesOf(box.step.outputs))
  },
  ...allFloors > 0 ? [{
    name: 'Over floor',
    key: (box) => -overFloor(box.step),
    text: (box) => overFloorText(box.step)
  }] :
                     [],
  {name: 'Time', key: (box) => -box.step.ms, text: (box) => timeText(box.step.ms)},
];

function sortBy(column) {
  for (const each of COLUMNS) each.element.classList.toggle("chosen", each === column);
  const sorted = [...steps].sort((a, b) => (column.key(a) > column.key(b)) - (column.key(a) < column.key(b)));
  for (const box of sorted) byId("rows").append(box.row);
  return sorted;
}

function fillTable() {
  const classOf = (column) => ({class: column.text ? "number" : ""});
  for (const column of COLUMNS) {
    column.element = add(byId("columns"), "th", classOf(column), column.name);
    column.element.onclick = () => sortBy(column);
  }
  for (const box of steps) {
    box.row = add(byId("rows"), "tr", {tabindex: 0});
    for (const column of COLUMNS) add(box.row, "td", classOf(column), (column.text ?? column.key)(box));
    box.row.onfocus = () => reveal(box);
  }
}

function search() {
  const wanted = byId("search").value.toLowerCase();
  const found = boxes.filter((box) => {
    const matches = [box.title, ...Object.values(box.facts)].join("\n").toLowerCase().includes(wanted);
    box.element.classList.toggle("dim", !matches);
    if (box.row) box.row.hidden = !matches;
    return matches;
  });
  byId("found").textContent = wanted ? `${found.length} found` : "";
  if (wanted && found.length > 0) reveal(found[0]);
}

let scale = 1;
function zoom(factor) {
  const canvas = byId("canvas"), middle = (canvas.scrollTop + canvas.clientHeight / 2) / scale;
  scale = Math.min(2, Math.max(0.05, scale * factor));
  byId("graph").setAttribute("width", size.width * scale);
  byId("graph").setAttribute("height", size.height * scale);
  canvas.scrollTop = middle * scale - canvas.clientHeight / 2;
}

function fillHeader() {
  document.title = `${data.name || "Model"} · Tenon ${data.version}`;
  byId("name").textContent = data.name || "Model";
  const totals = {
    'Device': data.device,
    'Precision': data.precision,
    'One run': timeText(data.ms),
    'Steps, each timed alone': `${steps.length} in ${timeText(allSteps)}`,
    ...allFloors > 0 && {'Their floors': timeText(allFloors)},
    'Weights': bytesText(data.weight_bytes),
    'Working memory': bytesText(data.memory_bytes),
  };
  for (const [name, value] of Object.entries(totals)) {
    const pair = add(byId("totals"), "div");
    add(pair, "dt", {}, name);
    add(pair, "dd", {}, value);
  }
}

fillHeader();
byId("graph").setAttribute("viewBox", `0 0 ${size.width} ${size.height}`);
for (const edge of edges)
  edge.element = add(byId("graph"), "path", {class: `edge ${edge.kind}`, d: pathOf(edge.route)});
boxes.forEach(drawBox);
fillTable();
byId("search").oninput = search;
byId("smaller").onclick = () => zoom(1 / 1.3);
byId("larger").onclick = () => zoom(1.3);
zoom(Math.max(0.8, Math.min(1, (byId("canvas").clientWidth - 20) / size.width)));
if (boxes.length > 0) reveal(sortBy(COLUMNS.at(-1))[0] ?? boxes[0]);
