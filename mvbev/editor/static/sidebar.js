// The sidebar: the selected item's fields, the problems, the list of items, and the settings.

// By scene key. A `shape` has positions. A `mark` has pixels, and a typed `quantity`.
const KINDS = {
  floor_points: {
    label: "Floor point", heading: "Floor points", scenes: "ground", clickCount: 1, quantity: "position",
    hint: "Click a spot on the floor in a camera's view. Then type its position, or pick it on the floor plan.",
  },
  zones: { label: "Zone", heading: "Zones", hint: "Click the zone's corners in any view." },
  lines: { label: "Line", heading: "Lines", clickCount: 2, hint: "Click the line's two ends in any view." },
  ignore: { label: "Ignore", heading: "Ignored regions", hint: "Click the corners of a region to ignore." },
  area: {
    label: "Area", scenes: "ground", clickCount: 2, isSingle: true,
    hint: "Click two opposite corners of the floor to watch.",
  },
  known_length: {
    label: "Known length", scenes: "ground", clickCount: 2, isSingle: true, quantity: "length",
    hint: "For cameras with no calibration: click two spots on the floor, and type their distance.",
  },
  floor_plan: {
    label: "Plan point", heading: "Plan points", scenes: "plan", clickCount: 1, quantity: "position",
    hint: "Click two spots that are far apart on the floor plan, and type the position of each.",
  },
  scale: {
    label: "Scale", scenes: "aerial", clickCount: 2, isSingle: true, quantity: "length",
    hint: "Click two spots on the ground, and type their distance.",
  },
  control_points: {
    label: "Control point", heading: "Control points", scenes: "aerial", clickCount: 1,
    quantity: "coordinates", hint: "Click a spot on the ground, and type its latitude and longitude.",
  },
  cameras: { label: "Camera", heading: "Cameras", scenes: "none", quantity: "length" },
};
const SETTING_LABELS = {
  name: "Site name",
  start_time: "Start time, such as 2026-05-04 08:30",
  fps: "Frame rate, if the footage has none",
  gsd: "Metres per pixel, instead of a scale",
  floor_plan: "Floor plan: an image beside the scene file",
};

function renderSidebar(items, description, selected) {
  updateChildren(getElement("inspector"), selected ? makeInspector(selected, description) : []);
  updateChildren(getElement("problems"), description.problems.map(({ id, severity, message }) => ({
    tag: "button", key: message + id, className: severity, textContent: message,
    onclick: () => id && selectItem(id),
  })));
  const groups = Map.groupBy(
    Object.keys(KINDS).flatMap((kind) => items.filter((item) => item.kind === kind)),
    (item) => KINDS[item.kind].heading ?? "Measurements");
  updateChildren(getElement("items"), [...groups].flatMap(([heading, group]) => [
    { tag: "h2", key: heading, textContent: heading },
    ...group.map((item) => makeItemRow(item, description, item === selected)),
  ]));
  const unusedSetting = description.is_aerial ? "floor_plan" : "gsd";
  updateChildren(getElement("settings"), [
    { tag: "h2", textContent: "Scene" },
    ...items.filter(({ kind, name }) => kind === "setting" && name !== unusedSetting)
      .map((item) => makeSettingField(item, description)),
  ]);
}

const formatError = (metres) => (metres === null ? "unknown" : `${metres.toFixed(2)} m`);

function makeItemRow(item, { details, problems }, isSelected) {
  const { value, is_finished, residuals, state } = details[item.id];
  const { label, isSingle } = KINDS[item.kind];
  const hasError = problems.some(({ id, severity }) => id === item.id && severity === "error");
  const errors = residuals.map((residual) => residual.error_m).filter((error) => error !== null);
  const status = [
    !is_finished && "unfinished", hasError && "error", state,
    errors.length && `${formatError(Math.max(...errors))} off`,
  ];
  return {
    tag: "button", key: item.id, className: `${item.kind} ${hasError ? "outlier" : state}`,
    ariaPressed: String(isSelected), onclick: () => selectItem(item.id),
    children: [
      { tag: "span", textContent: isSingle ? `${label} ${value}` : item.name || value || label },
      { tag: "small", textContent: status.filter(Boolean).join(", ") },
    ],
  };
}

function makeField(label, input, ...extras) {
  return {
    tag: "div", key: label, className: "field",
    children: [
      { tag: "span", textContent: label },
      { tag: "input", ariaLabel: label, autocomplete: "off", ...input },
      ...extras,
    ],
  };
}

// `assign(item, text)` changes a copy of the item, and may be async.
function makeInput(item, value, assign) {
  return { value, onchange: ({ target: { value } }) => editItem(item.id, (copy) => assign(copy, value.trim())) };
}

function makeSettingField(item, { plan_images = [] }) {
  const input = makeInput(item, item.text, (copy, text) => (copy.text = text));
  if (item.name === "floor_plan") {
    const names = [...new Set(["", item.text, ...plan_images])];
    input.tag = "select";
    input.children = names.map((name) => ({ tag: "option", key: name, value: name, textContent: name || "None" }));
  }
  return makeField(SETTING_LABELS[item.name], input);
}

function makeInspector(item, { details, views, unit, is_aerial }) {
  const { label, quantity, clickCount, isSingle } = KINDS[item.kind];
  const fields = [];
  const makeRemoveButton = (name, edit) => ({
    tag: "button", textContent: "×", ariaLabel: `Remove ${name}`, onclick: () => editItem(item.id, edit),
  });
  if (quantity) {
    const names = { length: `Length (${unit})`, position: `Position: x, y (${unit})`, coordinates: "Latitude, longitude" };
    const name = item.kind === "cameras" ? `Height above the floor (${unit}), if known` : names[quantity];
    const input = makeInput(item, details[item.id].value, async (copy, text) => {
      copy.value = text ? await parseQuantity(quantity, text) : null;
    });
    fields.push(makeField(name, input));
  } else if (!isSingle && item.points.length) {
    fields.push(makeField("Name", makeInput(item, item.name, (copy, text) => {
      if (!text) throw new Error("A name may not be empty.");
      copy.name = text;
    })));
  }
  if (item.kind === "lines" && item.points.length) {
    ["left", "right"].forEach((side, index) => fields.push(makeField(`Name of a crossing to the ${side}`, {
      placeholder: side,
      ...makeInput(item, item.directions[index], (copy, text) => (copy.directions[index] = text)),
    })));
  }
  item.points.forEach((point, index) => fields.push(makeField(
    `Point ${index + 1} (${is_aerial ? "px" : unit})`,
    makeInput(item, point.join(", "), async (copy, text) => {
      copy.points[index] = await parseQuantity(is_aerial ? "pixel" : "position", text);
    }),
    item.points.length > (clickCount ?? 3)
      && makeRemoveButton(`point ${index + 1}`, (copy) => copy.points.splice(index, 1)),
  )));
  for (const { id, title } of views) {
    const residual = details[item.id].residuals.find(({ view }) => view === id);
    item.pixels[id]?.forEach((pixel, index) => fields.push(makeField(
      `Pixel ${clickCount > 1 ? `${index + 1} ` : ""}in ${title}`,
      makeInput(item, pixel.join(", "), async (copy, text) => {
        copy.pixels[id][index] = await parseQuantity("pixel", text);
      }),
      item.kind === "floor_points" && makeRemoveButton(`from ${title}`, (copy) => delete copy.pixels[id]),
      residual && {
        tag: "small", className: residual.state,
        textContent: `Residual: ${formatError(residual.error_m)}${residual.state && `, ${residual.state}`}`,
      },
    )));
  }
  const deleteButton = { tag: "button", textContent: "Delete", onclick: () => deleteItem(item.id) };
  return [{
    tag: "div", key: item.id,
    children: [
      {
        tag: "header",
        children: [
          { tag: "h2", textContent: item.kind === "cameras" ? `${label} ${item.name}` : label },
          item.kind !== "cameras" && deleteButton,
        ],
      },
      ...fields,
    ],
  }];
}
