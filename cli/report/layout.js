// Places a graph in layers from top to bottom. Boxes come with a `width` and a `height`, each after
// those that it reads, and edges with `from` and `to`.
"use strict";

const COLUMN_GAP = 18, LAYER_GAP = 30, MARGIN = 24, SWEEPS = 6;

/** Each box goes below what it reads, and then down to just above its first reader. */
function assignLayers(boxes, edges) {
  for (const box of boxes) Object.assign(box, {layer: 0, sources: [], readers: []});
  for (const {from, to} of edges) {
    to.sources.push(from);
    from.readers.push(to);
  }
  for (const box of boxes)
    box.layer = box.sources.reduce((layer, source) => Math.max(layer, source.layer + 1), 0);
  for (const box of [...boxes].reverse()) {
    if (box.readers.length > 0 && box.sources.length <= box.readers.length)
      box.layer = box.readers.reduce((layer, reader) => Math.min(layer, reader.layer - 1), Infinity);
  }
}

/** A long edge gets a bend in each layer that it crosses. Edges from one box share theirs. */
function routeEdges(boxes, edges) {
  const layers = [];
  const enter = (item) => {
    (layers[item.layer] ??= []).push(Object.assign(item, {above: [], below: []}));
    return item;
  };
  const link = (upper, lower) => {
    upper.below.push(lower);
    lower.above.push(upper);
  };
  for (const box of boxes) enter(box).trunk = [box];
  for (const edge of edges) {
    const trunk = edge.from.trunk;
    while (trunk.at(-1).layer < edge.to.layer - 1) {
      trunk.push(enter({layer: trunk.at(-1).layer + 1, width: 0, height: 0}));
      link(trunk.at(-2), trunk.at(-1));
    }
    edge.route = [...trunk.slice(0, edge.to.layer - edge.from.layer), edge.to];
    link(edge.route.at(-2), edge.to);
  }
  return layers.filter(Boolean);
}

/** Puts each item as near to its `wish` as its neighbours allow. Those that would overlap move as
    one, and the heavier ones move less. */
function settle(layer, weightOf = () => 1) {
  const startOf = (run) => run.sum / run.weight;
  const runs = [];
  let offset = 0;
  for (const item of layer) {
    item.offset = offset + item.width / 2;
    offset += item.width + COLUMN_GAP;
    const run = {items: [item], weight: weightOf(item), sum: weightOf(item) * (item.wish - item.offset)};
    while (runs.length > 0 && startOf(runs.at(-1)) > startOf(run)) {
      const before = runs.pop();
      run.items = before.items.concat(run.items);
      run.weight += before.weight;
      run.sum += before.sum;
    }
    runs.push(run);
  }
  for (const run of runs) {
    for (const item of run.items) item.x = item.offset + startOf(run);
  }
}

/** Centres the boxes, since a deep graph drifts to one side, and runs the long edges straight past them. */
function straighten(layers) {
  const isBox = (item) => item.width > 0;
  for (const layer of layers) {
    const solid = layer.filter(isBox);
    const centre = solid.length > 0 ? (solid[0].x + solid.at(-1).x) / 2 : 0;
    for (const item of layer) item.wish = isBox(item) ? item.x - centre : item.above[0].x;
    settle(layer, (item) => isBox(item) ? 1e6 : 1);
  }
}

/** Gives each box its centre `x` and top `y`, and each edge its `route`. Returns the whole size. */
function layOut(boxes, edges) {
  assignLayers(boxes, edges);
  const layers = routeEdges(boxes, edges);
  for (let sweep = 0; sweep <= SWEEPS; ++sweep) {
    const downwards = sweep % 2 === 0;
    for (const layer of downwards ? layers : [...layers].reverse()) {
      for (const item of layer) {
        const guides = downwards ? item.above : item.below;
        item.wish = guides.length > 0
          ? guides.reduce((sum, guide) => sum + guide.x, 0) / guides.length
          : item.x ?? 0;
      }
      settle(layer.sort((a, b) => a.wish - b.wish));
    }
  }
  straighten(layers);
  const items = layers.flat();
  const left = items.reduce((least, item) => Math.min(least, item.x - item.width / 2), Infinity);
  let width = 0, top = MARGIN;
  for (const layer of layers) {
    const height = layer.reduce((most, item) => Math.max(most, item.height), 0);
    for (const item of layer) {
      Object.assign(item, {x: item.x - left + MARGIN, y: top, bottom: top + height});
      width = Math.max(width, item.x + item.width / 2 + MARGIN);
    }
    top += height + LAYER_GAP;
  }
  return {width, height: top - LAYER_GAP + MARGIN};
}

function pathOf(route) {
  let path = `M${route[0].x},${route[0].y + route[0].height}`;
  for (let i = 1; i < route.length; ++i) {
    const upper = route[i - 1], lower = route[i], middle = (upper.bottom + lower.y) / 2;
    path += `V${upper.bottom}C${upper.x},${middle} ${lower.x},${middle} ${lower.x},${lower.y}`;
  }
  return path;
}
