// The editor's state and actions. Every edit is checked by the server before it is accepted.

const MAX_TILED_VIEWS = 9;
const MAX_UNDO_STEPS = 200;
const state = {
  base: [], // the items as they were last read from the file, or saved
  items: [],
  tool: "select",
  ...readStoredState(),
  description: null, // of `items`, from the server
  preview: null, // the description during a drag
  selectedId: null,
  tab: null,
  time: 0,
  undoStack: [],
  redoStack: [],
};
const views = new Map();
const phoneQuery = matchMedia("(max-width: 800px)");
let [taskQueue, taskCount, waitingDrag] = [Promise.resolve(), 0, null];

function readStoredState() {
  try {
    return SNAPSHOT ? {} : JSON.parse(localStorage.getItem(STORAGE_KEY));
  } catch {
    return {};
  }
}

function storeState() {
  const { base, items, tool } = state;
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify({ base, items, tool }));
  } catch {
    showMessage("This browser cannot store your work. Save it before a reload.");
  }
}

async function callServer(action, fields = {}) {
  const body = JSON.stringify({ action, base: state.base, items: state.items, ...fields });
  const response = await fetch("", { method: "POST", body }).catch(() => null);
  if (!response?.ok) {
    throw new Error("mvbev.preview does not answer. Run it again and open its new address: your work is kept.");
  }
  const { result, error } = await response.json();
  if (error) throw new Error(error);
  return result;
}

const parseQuantity = (quantity, text) => callServer("parse", { quantity, text });
const locatePixel = (view, pixel) => callServer("locate", { view: view.id, pixel });
const findItem = (id, items = state.items) => items.find((item) => item.id === id);
const findPendingItem = (items = state.items) => items.find((x) => x.kind === state.tool && x.is_pending);

function showMessage(text, className = "error") {
  Object.assign(getElement("message"), { textContent: text, className });
}

// Runs actions one at a time and in order, so that each sees the result of the last.
function enqueueTask(task, { keepsMessage = false } = {}) {
  document.body.ariaBusy = ++taskCount > 0;
  taskQueue = taskQueue.then(async () => {
    if (!keepsMessage) showMessage("");
    try {
      await task();
    } catch (error) {
      showMessage(error.message + (state.description ? "" : " Then reload this page."));
    }
    try {
      if (state.description) renderPage();
    } finally {
      document.body.ariaBusy = --taskCount > 0;
    }
  }).catch(reportError);
}

// Throws, and changes nothing, if the edit gives the item `id` an error that it did not have.
async function commitItems(items, id) {
  if (JSON.stringify(items) === JSON.stringify(state.items)) return;
  const description = await callServer("describe", { items });
  const findError = ({ problems }) => problems.find((x) => x.id === id && x.severity === "error");
  const isFloorPoint = findItem(id, items)?.kind === "floor_points"; // its camera has the error
  if (findError(description) && !findError(state.description) && !isFloorPoint) {
    throw new Error(`Not accepted: ${findError(description).message}`);
  }
  state.undoStack = [...state.undoStack.slice(-MAX_UNDO_STEPS), state.items];
  Object.assign(state, { items, description, redoStack: [] });
  storeState();
}

// Applies what follows from a change of `item`, and commits `items`.
async function commitItem(items, item) {
  const isGsd = (other) => other.kind === "setting" && other.name === "gsd";
  if (item.kind === "scale" && item.value) items.find(isGsd).text = "";
  // A floor point is typed once: a second one at its position adds its views to the first.
  const twin = item.kind === "floor_points" && item.value && items.find((other) => other !== item
    && other.kind === item.kind && String(other.value) === String(item.value)
    && Object.keys(item.pixels).every((view) => !other.pixels[view]));
  if (twin) item.pixels = { ...twin.pixels, ...item.pixels };
  const isReplaced = (other) => other === twin || (isGsd(item) && item.text && other.kind === "scale")
    || (KINDS[item.kind]?.isSingle && !item.is_pending && other.kind === item.kind && other !== item);
  await commitItems(items.filter((other) => !isReplaced(other)), item.id);
}

function editItem(id, edit) {
  enqueueTask(async () => {
    const items = structuredClone(state.items);
    const item = findItem(id, items);
    if (!item) return;
    await edit(item);
    await commitItem(items, item);
  });
}

function deleteItem(id) {
  enqueueTask(() => commitItems(state.items.filter((item) => item.id !== id || item.kind === "cameras")));
}

function selectItem(id) {
  enqueueTask(() => (state.selectedId = findItem(id)?.kind === "setting" ? null : id), { keepsMessage: true });
}

function selectTool(tool) {
  enqueueTask(() => {
    state.tool = tool;
    const selected = findItem(state.selectedId);
    const keepsSelection = tool === "select" || (tool === "floor_points" && selected?.kind === tool);
    if (!keepsSelection) state.selectedId = findPendingItem()?.id;
    storeState();
  });
}

function restoreItems(source, destination) {
  enqueueTask(async () => {
    const items = state[source].at(-1);
    if (!items) return;
    state.description = await callServer("describe", { items });
    state[destination].push(state.items);
    state.items = state[source].pop();
    storeState();
  });
}

const undoEdit = () => restoreItems("undoStack", "redoStack");
const redoEdit = () => restoreItems("redoStack", "undoStack");

// `action` is load, merge or save. Each merges the changes that were made on disk.
async function synchronizeFile(action) {
  const { base, items, page_items, conflicts, is_file_changed } = await callServer(action);
  const choice = conflicts.length ? await askAboutConflicts(conflicts) : "file";
  const merged = { base, items: choice === "page" ? page_items : items };
  Object.assign(state, merged, { description: await callServer("describe", merged) });
  // An undo would now also revert the changes on disk.
  if (is_file_changed) Object.assign(state, { undoStack: [], redoStack: [], selectedId: null });
  storeState();
  if (action !== "save") return;
  if (conflicts.length) return synchronizeFile(action);
  const count = Object.values(state.description.details).filter((x) => !x.is_finished).length;
  showMessage(count ? `Saved, except for ${count} unfinished.` : "Saved.", "success");
}

function askAboutConflicts(conflicts) {
  const dialog = getElement("conflict");
  getElement("conflict-keys").textContent = conflicts.join(", ");
  dialog.oncancel = (event) => event.preventDefault();
  dialog.returnValue = "file";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue)));
}

function addItem(items, kind) {
  const item = {
    id: crypto.randomUUID(), kind, name: "", points: [], directions: ["", ""], pixels: {},
    value: null, text: "", is_pending: false,
  };
  if (!KINDS[kind].quantity && !KINDS[kind].isSingle) {
    const names = new Set(items.map(({ name }) => name));
    for (let number = 1; !item.name || names.has(item.name); number++) {
      item.name = `${KINDS[kind].label.toLowerCase()} ${number}`;
    }
  }
  items.push(item);
  return item;
}

// Selects `item`, and offers its first field for typing.
function focusItem(item) {
  state.selectedId = item.id;
  renderPage();
  const input = document.querySelector("#inspector input");
  input.focus({ preventScroll: !phoneQuery.matches });
  input.select();
}

async function placeFloorPoint(items, view, pixel) {
  const selected = findItem(state.selectedId, items);
  const isCamera = view.description.is_footage;
  const isIncomplete = selected?.kind === "floor_points" && !(isCamera ? selected.pixels[view.id]?.length : selected.value);
  const point = isIncomplete ? selected : addItem(items, "floor_points");
  if (isCamera) point.pixels[view.id] = [pixel];
  else point.value = await locatePixel(view, pixel);
  return point;
}

async function addVertex(items, view, pixel) {
  const { quantity, clickCount, label } = KINDS[state.tool];
  const item = findPendingItem(items) ?? addItem(items, state.tool);
  if (quantity) {
    const isPlanPoint = item.kind === "floor_plan";
    if (isPlanPoint ? view.id !== "plan" : !view.description.is_footage) {
      throw new Error(`${label}: click in ${isPlanPoint ? "the floor plan" : "a camera's view"}.`);
    }
    item.pixels = { [view.id]: [...(item.pixels[view.id] ?? []), pixel] };
  } else {
    item.points.push(await locatePixel(view, pixel));
  }
  item.is_pending = (item.pixels[view.id] ?? item.points).length !== clickCount;
  return item;
}

async function commitNewItem(items, item) {
  await commitItem(items, item);
  state.selectedId = item.id;
  if (item.is_pending) return;
  if (KINDS[item.kind].clickCount !== 1) state.tool = "select";
  storeState();
  if (!item.value && item.kind !== "area") focusItem(item);
}

async function finishPolygon() {
  const items = structuredClone(state.items);
  const item = findPendingItem(items);
  if (!item || KINDS[item.kind].clickCount || item.points.length < 3) return;
  item.is_pending = false;
  await commitNewItem(items, item);
}

function handleClick(view, pixel, target, isDoubleClick) {
  enqueueTask(async () => {
    if (isDoubleClick) return finishPolygon();
    const items = structuredClone(state.items);
    const clicked = findItem(target?.id, items);
    const isOwnHandle = clicked?.kind === state.tool && target.role === "handle";
    if (isOwnHandle && clicked.is_pending) return finishPolygon();
    const isPlacedMark = isOwnHandle && KINDS[state.tool].clickCount === 1;
    if (state.tool === "select" || isPlacedMark) return (state.selectedId = clicked?.id);
    const place = state.tool === "floor_points" ? placeFloorPoint : addVertex;
    await commitNewItem(items, await place(items, view, pixel));
  }, { keepsMessage: isDoubleClick });
}

// Handles can always be dragged. The body of a shape must be selected, or no view could be panned.
function canDrag({ id, role }) {
  const item = findItem(id);
  if (SNAPSHOT || !item) return false;
  if (state.tool !== "select") return role === "handle" && item.kind === state.tool;
  return role === "handle" || (id === state.selectedId && item.points.length > 0);
}

function handleDrag(drag) {
  const isQueued = waitingDrag && !waitingDrag.isFinal;
  if (isQueued) return Object.assign(waitingDrag, drag); // only the latest position matters
  waitingDrag = drag;
  enqueueTask(async () => {
    if (waitingDrag === drag) waitingDrag = null;
    const { view, target: { id, role, index }, from, to, isFinal } = drag;
    const items = structuredClone(state.items);
    const item = findItem(id, items);
    state.selectedId = id;
    state.preview = null;
    if (item.pixels[view.id]) item.pixels[view.id][index] = to;
    else if (item.kind === "floor_points") item.value = await locatePixel(view, to);
    else if (role === "handle") item.points[index] = await locatePixel(view, to);
    else if (role === "midpoint") item.points.splice(index, 0, await locatePixel(view, to));
    else {
      const [start, end] = await Promise.all([from, to].map((pixel) => locatePixel(view, pixel)));
      item.points = item.points.map((point) => point.map((x, axis) => +(x + end[axis] - start[axis]).toFixed(6)));
    }
    if (isFinal) await commitItem(items, item);
    else state.preview = await callServer("describe", { items });
  });
}

function setTime(time) {
  const { start_s, end_s, frame_interval_s } = state.description;
  const lastTime = end_s > start_s ? end_s - frame_interval_s : Infinity;
  state.time = Math.max(start_s, Math.min(time || 0, lastTime));
  renderViews();
}

function getHint() {
  const selected = findItem(state.selectedId);
  if (state.tool === "select") {
    const check = state.description.is_aerial ? ""
      : "The grid should lie on the floor, and the posts should be as tall as people. ";
    if (SNAPSHOT) return `${check}To edit, run mvbev.preview without --out.`;
    if (!selected?.points.length) return `${check}Click an item to edit it. Scroll or pinch to zoom.`;
    const isPolygon = !KINDS[selected.kind].clickCount;
    return `Drag a point, or the whole shape.${isPolygon ? " Drag the middle of an edge to add a corner." : ""}`;
  }
  if (state.tool === "floor_points" && selected?.kind === state.tool) {
    return selected.value ? `Click (${state.description.details[selected.id].value}) in each other view that shows it, or start a new point.`
      : "Type this point's position, or pick it on the floor plan.";
  }
  const canFinish = findPendingItem()?.points.length > 2;
  return canFinish ? "Click more corners, or press Enter to finish." : KINDS[state.tool].hint;
}

function renderViews() {
  const { views: descriptions, start_s, end_s } = state.preview ?? state.description;
  const ids = descriptions.map(({ id }) => id);
  const canTile = ids.length <= MAX_TILED_VIEWS;
  const defaultTab = canTile && !phoneQuery.matches ? "all" : ids[0];
  const tab = ["all", ...ids].includes(state.tab) ? state.tab : defaultTab;
  const tabs = ids.length > 1 ? [canTile && { id: "all", title: "All views" }, ...descriptions] : [];
  updateChildren(getElement("tabs"), tabs.filter(Boolean).map(({ id, title }) => ({
    tag: "button", key: id, textContent: title, ariaPressed: String(id === tab),
    onclick: () => ((state.tab = id), renderViews()),
  })));
  const columnCount = tab === "all" ? Math.ceil(ids.length ** 0.5) : 1;
  getElement("views").style.setProperty("--columns", columnCount);
  getElement("views").style.setProperty("--last-span", columnCount - ((ids.length - 1) % columnCount));
  for (const [id, view] of views) view.element.hidden = !ids.includes(id);
  const loadImage = (view, time_s) => SNAPSHOT?.images[view] ?? callServer("image", { view, time_s });
  for (const description of descriptions) {
    const callbacks = { onClick: handleClick, onDrag: handleDrag, canDrag };
    if (!views.has(description.id)) views.set(description.id, new View(getElement("views"), callbacks));
    const view = views.get(description.id);
    view.element.hidden = !["all", description.id].includes(tab);
    view.element.classList.toggle("last", description.id === ids.at(-1));
    view.update(description, state.selectedId);
    if (!state.preview) view.updateImage(state.time, loadImage);
  }
  Object.assign(getElement("time-slider"), { min: start_s, max: end_s, value: state.time });
  getElement("time").value = +state.time.toFixed(3);
}

function renderPage() {
  const { description } = state;
  const hasPlan = description.views.some(({ id }) => id === "plan");
  const scenes = [undefined, description.is_aerial ? "aerial" : "ground", hasPlan && "plan"];
  const tools = Object.entries(KINDS).filter(([, kind]) => scenes.includes(kind.scenes));
  if (!tools.some(([tool]) => tool === state.tool)) state.tool = "select";
  updateChildren(getElement("tools"), [["select", { label: "Select" }], ...tools].map(([tool, { label }]) => ({
    tag: "button", key: tool, className: tool, textContent: label,
    ariaPressed: String(tool === state.tool), onclick: () => selectTool(tool),
  })));
  Object.assign(document.body.dataset, { tool: state.tool, scene: scenes[1] });
  getElement("hint").textContent = getHint();
  getElement("finish").hidden = !(findPendingItem()?.points.length > 2);
  getElement("new-point").hidden = state.tool !== "floor_points";
  getElement("undo").disabled = !state.undoStack.length;
  getElement("redo").disabled = !state.redoStack.length;
  getElement("save").classList.toggle("primary", description.has_changes);
  renderViews();
  renderSidebar(state.items, description, findItem(state.selectedId));
}

function saveFile() {
  document.activeElement.blur(); // submits a field that is being edited
  enqueueTask(() => synchronizeFile("save"), { keepsMessage: true });
}

function handleKey(event) {
  const isTyping = event.target.matches("input, select");
  const key = `${event.ctrlKey || event.metaKey ? "ctrl+" : ""}${event.shiftKey ? "shift+" : ""}${event.key?.toLowerCase()}`;
  // In a field with no new text, undo means the last edit.
  const hasNewText = isTyping && event.target.value !== event.target.dataset.value;
  const action = {
    "ctrl+s": saveFile,
    escape: () => (isTyping ? event.target.blur() : (selectItem(null), selectTool("select"))),
    ...(!hasNewText && { "ctrl+z": undoEdit, "ctrl+shift+z": redoEdit, "ctrl+y": redoEdit }),
    ...(!isTyping && {
      delete: () => deleteItem(state.selectedId),
      backspace: () => deleteItem(state.selectedId),
    }),
    ...(!event.target.matches("input, select, button") && { enter: () => enqueueTask(finishPolygon) }),
  }[key];
  if (!action || getElement("conflict").open) return;
  event.preventDefault();
  action();
}

function startEditing() {
  const stepFrame = (sign) => setTime(state.time + sign * state.description.frame_interval_s);
  const addFloorPoint = async () => {
    const items = structuredClone(state.items);
    await commitNewItem(items, addItem(items, "floor_points"));
  };
  for (const [id, onclick] of Object.entries({
    undo: undoEdit, redo: redoEdit, save: saveFile,
    finish: () => enqueueTask(finishPolygon), "new-point": () => enqueueTask(addFloorPoint),
    "previous-frame": () => stepFrame(-1), "next-frame": () => stepFrame(1),
  })) getElement(id).onclick = onclick;
  getElement("time-slider").oninput = getElement("time").onchange = (event) => setTime(event.target.valueAsNumber);
  addEventListener("keydown", handleKey);
  // The user may return from a text editor.
  addEventListener("focus", () => enqueueTask(() => synchronizeFile("merge"), { keepsMessage: !!state.description }));
  return synchronizeFile("load");
}

// No resize event precedes the layout for print, so the views take its size beforehand.
for (const type of ["beforeprint", "afterprint"]) {
  addEventListener(type, () => {
    getElement("views").classList.toggle("printing", type === "beforeprint");
    for (const view of views.values()) view.updateSize();
  });
}
phoneQuery.onchange = () => state.description && renderViews();
enqueueTask(async () => {
  if (SNAPSHOT) Object.assign(state, { items: SNAPSHOT.items, description: SNAPSHOT.description });
  else await startEditing();
  state.time = state.description.start_s;
});
