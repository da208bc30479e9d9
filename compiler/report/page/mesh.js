// The mesh laid over nodes and links: one device, and those that it talks to on each axis.

const REACHES = ["within a node", "across nodes", "across pods"];
const MOST_NODES_CLOSE = 4, MOST_DEVICES_CLOSE = 72, MOST_DEVICES_DRAWN = 32768;

function readMesh(plan, device) {
  const axes = pool[plan.mesh].map(([name, size, stride, reach]) => ({ name, size, stride, reach }));
  const used = axes.reduce((product, { name, size }) => (name === "ep" ? product : product * size), 1);
  const placeOn = ({ stride, size }, rank) => Math.floor(rank / stride) % size;
  const peersOn = (axis) => range(axis.size).map((index) => device + (index - placeOn(axis, device)) * axis.stride);
  const groups = new Map(device < used ? axes.flatMap((axis) => peersOn(axis).map((rank) => [rank, axis.name])) : []);
  groups.set(device, "self");
  const describe = (rank) =>
    `device ${rank}` + (rank < used ? axes.map((axis) => `, ${axis.name} ${placeOn(axis, rank)}`).join("") : ", unused");
  return { axes, used, placeOn, peersOn, describe, classOf: (rank) => groups.get(rank) ?? (rank < used ? "" : "idle") };
}

function closeUp(cluster, mesh, device, choose) {
  const { perNode, devices } = cluster;
  const nodeOf = (rank) => Math.floor(rank / perNode);
  const nodes = Math.ceil(devices / perNode);
  // Its own node, one that it reaches on each axis, and then any.
  const far = mesh.axes.map((axis) => mesh.peersOn(axis).map(nodeOf).find((node) => node !== nodeOf(device) && node < nodes));
  const wanted = new Set([nodeOf(device), ...far.filter(isThere), ...range(Math.min(nodes, MOST_NODES_CLOSE))]);
  const card = (node) => {
    const held = Math.min(perNode, devices - node * perNode);
    const first = node * perNode + (node === nodeOf(device) ? Math.floor((device % perNode) / MOST_DEVICES_CLOSE) * MOST_DEVICES_CLOSE : 0);
    const ranks = range(Math.min(MOST_DEVICES_CLOSE, node * perNode + held - first)).map((index) => first + index);
    return h("div.node",
      `node ${node}`,
      cluster.nodesInPod > 0 && nodes > cluster.nodesInPod && `, pod ${Math.floor(node / cluster.nodesInPod)}`,
      ranks.length < held && `: ${ranks.length} of ${count(held)} devices`,
      h("div.devices", ranks.map((rank) =>
        h(`button.${mesh.classOf(rank)}`, { tabindex: -1, title: mesh.describe(rank), click: () => choose(rank) }, rank))),
      devices > 1 && h("div.link", `${rate(cluster.nodeRate)} a device`));
  };
  return [
    h(`div.nodes.${nodes > 1 ? "wired" : ""}`, [...wanted].slice(0, MOST_NODES_CLOSE).sort((one, other) => one - other).map(card)),
    nodes > 1 && h("div.link", `the network: ${cluster.cards} × ${rate(cluster.cardRate)} a node`),
  ];
}

// Every node as a small block of cells, in rows.
function overview(cluster, mesh, room, choose) {
  const devices = Math.min(cluster.devices, MOST_DEVICES_DRAWN);
  const perNode = Math.min(cluster.perNode, devices);
  const nodes = Math.ceil(devices / perNode);
  const across = Math.min(perNode, 2 ** Math.ceil(Math.log2(perNode) / 2));
  const down = Math.ceil(perNode / across);
  // The largest cells that keep the picture low. A power of two lines the groups up in columns.
  const grids = range(13).map((index) => {
    const cell = 14 - index;
    const gap = Math.ceil(cell / 3) + 1;
    const [nodeWidth, nodeHeight] = [across * cell + gap, down * cell + gap];
    return { cell, nodeWidth, nodeHeight, inRow: Math.min(nodes, 2 ** Math.max(0, Math.floor(Math.log2(room / nodeWidth)))) };
  });
  const { cell, nodeWidth, nodeHeight, inRow } =
    grids.find((grid) => Math.ceil(nodes / grid.inRow) * grid.nodeHeight <= 320) ?? grids.at(-1);

  const paint = painter(["even", "odd", "idle", ...AXES, "self"]);
  const stages = mesh.axes.find(({ name }) => name === "pp");
  const size = cell > 4 ? cell - 1 : cell;
  for (let rank = 0; rank < devices; rank++) {
    const [node, slot] = [Math.floor(rank / perNode), rank % perNode];
    paint.add(mesh.classOf(rank) || (stages && mesh.placeOn(stages, rank) % 2 ? "odd" : "even"),
      (node % inRow) * nodeWidth + (slot % across) * cell,
      Math.floor(node / inRow) * nodeHeight + Math.floor(slot / across) * cell, size, size);
  }
  const rankAt = (x, y) => {
    const within = (offset, most) => Math.min(Math.floor(offset / cell), most - 1);
    const node = Math.floor(y / nodeHeight) * inRow + Math.floor(x / nodeWidth);
    return Math.min(node * perNode + within(y % nodeHeight, down) * across + within(x % nodeWidth, across), devices - 1);
  };
  const words = `${devices < cluster.devices ? "The first" : "All"} ${counted(nodes, "node")}${stages ? ", with every other stage in a second shade" : ""}.`;
  return [
    s("svg", {
      id: "cluster", width: inRow * nodeWidth, height: Math.ceil(nodes / inRow) * nodeHeight, role: "img", "aria-label": words,
      click: ({ offsetX, offsetY }) => choose(rankAt(offsetX, offsetY)),
      ...tip((x, y) => mesh.describe(rankAt(x, y))),
    }, paint.draw()),
    h("p.legend", { style: "text-align:center" }, words),
  ];
}

function drawMesh(plan) {
  const cluster = clusterOf(plan);
  const picture = h("div", { style: "margin-top:14px" });
  const caption = h("span.quiet");
  const input = h("input", {
    id: "device", type: "number", min: 0, max: cluster.devices - 1, value: 0,
    input: () => input.value && input.checkValidity() && choose(input.valueAsNumber),
  });
  function choose(device) {
    const mesh = readMesh(plan, device);
    input.value = device;
    caption.textContent = mesh.describe(device).replace(/^device \d+(, )?/, "");
    fill(picture, closeUp(cluster, mesh, device, choose),
      cluster.devices > Math.min(MOST_NODES_CLOSE * cluster.perNode, 4 * MOST_DEVICES_CLOSE) && overview(cluster, mesh, picture.clientWidth, choose));
  }

  const { axes, used } = readMesh(plan, 0);
  fill(byId("mesh"),
    h("h2", "The mesh on the cluster"),
    h("p.quiet", "One device, and in each axis's colour the devices that it talks to. Click another, or type its number."),
    h("div.row",
      axes.toReversed().map(({ name, size, reach }) => h("span", pins(`${name}=${size}`), ` ${REACHES[reach]}`)),
      used < cluster.devices && h("span", `${counted(cluster.devices - used, "device")} unused`),
      h("span.end", h("label", h("i.swatch.self"), "device ", input), " ", caption)),
    picture);
  choose(0);
}
