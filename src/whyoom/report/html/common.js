// What the charts share. Text only ever enters the page as text nodes.
"use strict";

const ROLE_NAMES = { resident: "resident data", optimizer: "optimizer state", mixed: "several roles" };
const roleName = (role) => ROLE_NAMES[role] ?? role;
const paint = (name) => `url(#paint-${name})`;
const count = (number) => number.toLocaleString("en-US");
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function filled(node, classes, attributes, children) {
  if (classes.length) node.setAttribute("class", classes.join(" ").trim());
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else node.setAttribute(name, value);
  }
  node.append(...children.flat().filter(Boolean));
  return node;
}

// element("p.faint", { title: "..." }, "text", child)
function element(selector, attributes = {}, ...children) {
  const [name, ...classes] = selector.split(".");
  return filled(document.createElement(name), classes, attributes, children);
}

function shape(selector, attributes = {}, ...children) {
  const [name, ...classes] = selector.split(".");
  return filled(document.createElementNS("http://www.w3.org/2000/svg", name), classes, attributes, children);
}

// The same digits as units.format_size, which rounds a tie to the even digit.
function formatSize(bytes) {
  for (const [power, unit] of [
    [40, "TiB"],
    [30, "GiB"],
    [20, "MiB"],
    [10, "KiB"],
  ]) {
    const value = bytes / 2 ** power;
    if (value < 1) continue;
    const decimals = (value < 10) + (value < 100 && power >= 30);
    const scaled = value * 10 ** decimals;
    const rounded = scaled % 1 === 0.5 ? 2 * Math.round(scaled / 2) : Math.round(scaled);
    return `${(rounded / 10 ** decimals).toFixed(decimals)} ${unit}`;
  }
  return `${Math.round(bytes)} B`;
}

const size = (bytes) => element("data", { value: bytes, title: `${count(bytes)} bytes` }, formatSize(bytes));
const button = (text, onclick, attributes = {}) => element("button", { type: "button", onclick, ...attributes }, text);

function swatch(name) {
  return shape("svg.swatch", { "aria-hidden": true }, shape("rect", { width: 15, height: 15, fill: paint(name) }));
}
