// Reads the data's compact forms, and writes numbers as the terminal does.

let report, pool;

// Undoes `pack` in PageDetails.cpp.
function unpack(packed) {
  const values = [];
  for (let at = 0; at < packed.length; at++) {
    const value = packed[at];
    if (value >= 0) values.push(value);
    else for (let left = packed[++at]; left > 0; left--) values.push(values[values.length + value]);
  }
  return values;
}

const AXES = ["dp", "tp", "pp", "cp", "ep"];
const MEMORY_KINDS = ["reserved", "weights", "gradients", "optimizer", "activations"];

const clusterOf = (plan) => pool[plan.cluster];
const bytesOf = (plan) => sum(plan.memory);
const fits = (plan) => bytesOf(plan) <= clusterOf(plan).memory;

const count = (value) => Math.round(value).toLocaleString("en-US");
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : noun.endsWith("ch") ? "es" : "s"}`;
const digits = (value) => (value === 0 ? "0" : value.toFixed((value < 99.95) + (value < 9.995)));
const amount = (value) => (value >= 100 ? count(value) : String(Number(value.toPrecision(3))));
const rate = (bytesPerSecond) => `${digits(bytesPerSecond / 1e9)} GB/s`;
const percent = (share) => `${(100 * share).toFixed(share > 0.0005 && share < 0.0995 ? 1 : 0)}%`;
// For the labels of an axis: 2.00 s is 2 s.
const plain = (format) => (value) => (value === 0 ? "0" : format(value).replace(/\.0+ |(\.\d*[1-9])0+ /, "$1 "));

function seconds(value) {
  if (value >= 1 || value === 0) return `${digits(value)} s`;
  return value >= 1e-3 ? `${digits(value * 1e3)} ms` : `${digits(value * 1e6)} µs`;
}

function bytes(value) {
  if (value < 1024) return `${Math.round(value)} B`;
  const power = Math.min(Math.floor(Math.log2(value) / 10), 5);
  return `${digits(value / 1024 ** power)} ${"KMGTP"[power - 1]}iB`;
}

// The terminal's sentences keep to ASCII.
const prose = (text) => text.replace(/(\d) us\b/g, "$1 µs").replace(/(\d) x /g, "$1 × ");

// The layers of each stage are too many to read in a deep pipeline.
const shortPins = (text) => text.replace(/,stages=.{24,}/, "");

const pins = (text) =>
  h("span.pins", shortPins(text).split(",").map((pin) =>
    h(`code.${AXES.find((axis) => pin.startsWith(`${axis}=`) && pin !== `${axis}=1`) ?? ""}`, pin)));

function copyButton(id, text) {
  async function click({ target }) {
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
  }
  return navigator.clipboard && h("button.end", { id, title: text, click }, "Copy --layout");
}
