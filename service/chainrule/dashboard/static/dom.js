// Building and updating elements. Users' text only ever enters a page as text nodes.

export function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export const notice = (tone, message, ...more) =>
  make("div", { className: `notice ${tone}` }, make("p", {}, message), ...more);

// A form's fields hide its own properties: one named "dataset" or "name" would.
export const setting = (element, name) => element.getAttribute(`data-${name}`);

const keyOf = (node) => `${node.nodeName} ${node.getAttribute?.("id") ?? ""}`;

// Makes `old` look like `fresh` and keeps its elements, so that focus and a click in progress last.
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // What was typed into a form, and what it answered, are the user's.
  if (old.matches("form[id]") || old.isEqualNode(fresh)) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    value === null ? old.removeAttribute(name) : old.setAttribute(name, value);
  }
  const unmatched = Map.groupBy(old.childNodes, keyOf);
  const wanted = [...fresh.childNodes].map((child) => {
    const match = unmatched.get(keyOf(child))?.shift();
    if (match) morph(match, child);
    return match ?? child;
  });
  for (const gone of [...unmatched.values()].flat()) gone.remove();
  // Moving the focused element would blur it, so the others are put in place around it.
  const fixed = Math.max(0, wanted.findIndex((child) => child.contains(document.activeElement)));
  if (wanted.length && wanted[fixed].parentNode !== old) old.prepend(wanted[fixed]);
  for (let i = fixed - 1; i >= 0; i--) {
    if (wanted[i + 1].previousSibling !== wanted[i]) wanted[i + 1].before(wanted[i]);
  }
  for (let i = fixed + 1; i < wanted.length; i++) {
    if (wanted[i - 1].nextSibling !== wanted[i]) wanted[i - 1].after(wanted[i]);
  }
}
