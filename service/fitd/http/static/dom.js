// Makes and updates elements. Users' text reaches the page only as text nodes, never as markup.

export const $ = (id) => document.getElementById(id);
export const all = (selector, within = document) => [...within.querySelectorAll(selector)];

const present = (children) => children.flat().filter((child) => child || child === 0);

/** Children that are false or null are left out, and lists are spread. */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  made.append(...present(children));
  return Object.assign(made, properties);
}

export const link = (text, onclick, properties = {}) =>
  element("button", { type: "button", className: "link", onclick, ...properties }, text);

/** Setting a field to the text that it has would move the cursor. */
export function setValue(control, value) {
  if (control.value !== value) control.value = value;
}

/** Give `parent` these children, but keep the elements that match, and so the focus and cursor. */
export function show(parent, ...children) {
  const wanted = present(children).map((child) =>
    child instanceof Node ? child : new Text(child),
  );
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.nodeName === fresh.nodeName && old.type === fresh.type) renew(old, fresh);
    else old.replaceWith(fresh);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function renew(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const { value, checked, onclick, oninput } = fresh;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value: text } of fresh.attributes) {
    if (old.getAttribute(name) !== text) old.setAttribute(name, text);
  }
  show(old, ...fresh.childNodes);
  Object.assign(old, { onclick, oninput });
  if (old.matches("input, select")) setValue(old, value);
  if (old.matches("input")) old.checked = checked;
}

/**
 * Fill a table. A column is a heading, or `{heading, className}`; a row is a list of cells' contents.
 * Each cell carries its heading, which a phone shows beside it.
 */
export function showTable(table, columns, rows, current = null) {
  const described = columns.map((column) =>
    column.className ? column : { heading: column, className: "" },
  );
  const cell = (content, index) => {
    const { heading, className } = described[index];
    const made = element(index ? "td" : "th", index ? { className } : { scope: "row" }, content);
    made.dataset.heading = heading;
    if (content === "–") made.classList.add("none");
    return made;
  };
  const headings = described.map(({ heading, className }) =>
    element("th", { scope: "col", className }, heading),
  );
  const body = rows.map((cells, index) =>
    element("tr", { className: index === current ? "current" : "" }, cells.map(cell)),
  );
  show(table, element("thead", {}, element("tr", {}, headings)), element("tbody", {}, body));
  table.parentElement.hidden = !rows.length;
}

/** Open the sections that a control stands in. */
export function unfold(control) {
  for (const section of all("details")) section.open ||= section.contains(control);
}

export function copy(text) {
  // navigator.clipboard is missing on plain HTTP, which is how a service on a LAN is reached.
  const write = (event) => {
    event.clipboardData.setData("text/plain", text);
    event.preventDefault();
  };
  document.addEventListener("copy", write);
  document.execCommand("copy");
  document.removeEventListener("copy", write);
}
