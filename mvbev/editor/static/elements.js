// DOM helpers. editor.html joins the scripts of this directory into one module.

const getElement = (id) => document.getElementById(id);

// Text is always set as text, never as HTML.
function createElement(tag, className = "", textContent = "") {
  return Object.assign(document.createElement(tag), { className, textContent });
}

// Makes `parent`'s children match `entries`: {key, tag, children, ...properties}. An element is
// reused while its key stays, so that an update loses neither the focus nor a click in progress.
function updateChildren(parent, entries) {
  entries = entries.filter(Boolean);
  const keys = entries.map(({ key, tag }, index) => `${tag} ${key ?? index}`);
  const existing = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const keptKeys = new Set(keys);
  for (const [key, child] of existing) if (!keptKeys.has(key)) child.remove();
  entries.forEach(({ key, tag, children, value, ...properties }, index) => {
    const element = existing.get(keys[index]) ?? createElement(tag);
    element.dataset.key = keys[index];
    for (const [name, property] of Object.entries(properties)) {
      if (element[name] !== property) element[name] = property;
    }
    if (children) updateChildren(element, children);
    // Only a new value replaces what the user is typing.
    const isTyping = element === document.activeElement && element.dataset.value === value;
    if (value !== undefined && !isTyping) element.value = element.dataset.value = value;
    if (parent.children[index] !== element) parent.insertBefore(element, parent.children[index]);
  });
}
