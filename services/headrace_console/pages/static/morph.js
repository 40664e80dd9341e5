// Makes an element look like a fresh copy of itself by changing only what differs, so that focus,
// scroll positions and typed text survive. A field that nobody has edited takes its fresh value.
//
// data-key says which child is which. data-own marks an element that a script or the user fills,
// and data-keep lists attributes that are theirs.

const keyOf = (node) => node.dataset?.key ?? node.id ?? "";

export function morph(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) {
    old.nodeValue = fresh.nodeValue;
  } else if (!old.hasAttribute("data-own")) {
    copyAttributes(old, fresh);
    morphChildren(old, fresh);
  }
}

function copyAttributes(old, fresh) {
  const kept = [...(fresh.dataset.keep ?? "").split(" "), "open", "aria-busy", "aria-disabled"];
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (kept.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

function morphChildren(old, fresh) {
  const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;
  const spare = Map.groupBy([...old.childNodes].reverse(), kindOf);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.pop(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const [match, node] of pairs) {
    // Moving an element would take its focus, so it is text that gives way.
    while (match instanceof Element && next !== match && next instanceof Text) {
      next = next.nextSibling;
    }
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? node, next);
    if (match) morph(match, node);
  }
}
