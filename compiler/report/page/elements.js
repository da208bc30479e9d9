// Builds the page's elements. Text only ever enters as text nodes and attribute values, so no name
// from a model can become markup.

const byId = (id) => document.getElementById(id);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const isThere = (value) => value !== undefined && value !== null && value !== false;
const nodesOf = (children) => children.flat(Infinity).filter(isThere);

// `tag` is as in "td.number.quiet". Attributes may be left out, and functions among them listen.
function build(create, tag, children) {
  const [name, ...classes] = tag.split(".");
  const element = create(name);
  element.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (isThere(value)) element.setAttribute(key, value);
  }
  element.append(...nodesOf(children));
  return element;
}

const h = (tag, ...children) => build((name) => document.createElement(name), tag, children);
const s = (tag, ...children) =>
  build((name) => document.createElementNS(byId("logo").namespaceURI, name), tag, children);

// Replaces what an element holds. The focus goes back to the control with the same id.
function fill(element, ...children) {
  const focused = document.activeElement.id;
  element.replaceChildren(...nodesOf(children));
  if (focused && document.activeElement.id !== focused) byId(focused)?.focus({ preventScroll: true });
}

// Listeners that show what `describe` says of the place under the pointer.
function tip(describe) {
  const box = byId("tip");
  return {
    pointerleave: () => (box.hidden = true),
    pointermove(event) {
      const { left, top } = event.currentTarget.getBoundingClientRect();
      box.textContent = describe(event.clientX - left, event.clientY - top) ?? "";
      box.hidden = !box.textContent;
      box.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - box.offsetWidth - 20))}px`;
      box.style.top = `${event.clientY + 16}px`;
    },
  };
}

// `parts` are [class, amount].
const bar = (parts, whole, style = "") =>
  h(`div.bar.${style}`, parts.map(([name, amount]) =>
    amount > 0 && h(`i.${name}`, { style: `width:${(100 * amount) / whole}%` })));

const legend = (entries) =>
  h("div.row.legend", entries.map(([name, words]) => h("span", name !== "none" && h(`i.swatch.${name}`), words)));

const tabs = (id, labels, current, choose) =>
  h("div.tabs", { role: "group" }, labels.map((label, index) =>
    h("button", { id: `${id}-${index}`, "aria-pressed": String(index === current), click: () => choose(index) }, label)));

// A path's command for a rectangle. Thousands in one path draw quickly, and blend where they are thin.
const box = (x, y, width, height) =>
  `M${x.toFixed(2)} ${y.toFixed(2)}h${width.toFixed(3)}v${height.toFixed(2)}h${(-width).toFixed(3)}z`;

// Collects such commands by class, and draws the classes in the order of `names`.
function painter(names) {
  const paths = new Map(names.map((name) => [name, []]));
  return {
    add: (name, ...rectangle) => paths.get(name).push(box(...rectangle)),
    used: (name) => paths.get(name).length > 0,
    draw: () => [...paths].map(([name, parts]) => parts.length > 0 && s(`path.${name}`, { d: parts.join("") })),
  };
}

// Round values from `low` to `high`, about `count` of them.
function ticks(low, high, count, unit = 1) {
  const rough = (high - low) / unit / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = unit * power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.8);
  const first = Math.ceil(low / step);
  return range(Math.floor(high / step + 1e-9) - first + 1).map((index) => (first + index) * step);
}
const byteTicks = (high, count) => ticks(0, high, count, 1024 ** Math.floor(Math.log2(high) / 10));

const rowLines = (values, y, left, right, format) => values.map((value) => [
  s("line.grid", { x1: left, x2: right, y1: y(value), y2: y(value) }),
  s("text", { x: left - 6, y: y(value) + 4, "text-anchor": "end" }, format(value)),
]);
const columnLabels = (values, x, y, format) => values.map((value) =>
  s("text", { x: x(value), y, "text-anchor": x(value) < 12 ? "start" : "middle" }, format(value)));
