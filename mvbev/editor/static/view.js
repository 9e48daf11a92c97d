// One zoomable view. Its coordinates are pixels, and the server supplies all that it draws.

const PIXEL_CRS = { ...L.CRS.Simple, transformation: new L.Transformation(1, 0, 1, 0) };
const MIN_DRAG_PX = 4;
const DOUBLE_CLICK_MS = 600;
const preventDefault = (event) => event.preventDefault();
const toLatLng = ([x, y]) => L.latLng(y, x);
const toPixel = ({ lat, lng }) => [lng, lat].map((value) => Math.round(10 * value) / 10);

class View {
  #map;
  #image;
  #layers = L.layerGroup();
  #isFitted = true; // until the user zooms or pans
  #wasDragged = false;
  #imageRequest = {};

  // A `target` is {id, role, index, pixel}: the part of an item that is under the pointer.
  constructor(parent, { onClick, onDrag, canDrag }) {
    this.element = createElement("figure", "view");
    const [title, caption, frame, cursor] = ["b", "span", "span", "output"].map((tag) => createElement(tag));
    this.labels = { title, caption, frame };
    const fitButton = createElement("button", "", "Fit");
    const header = createElement("figcaption");
    const container = createElement("div", "map");
    header.append(title, frame, caption, cursor, fitButton);
    this.element.append(header, container);
    parent.append(this.element);

    const map = (this.#map = L.map(container, {
      crs: PIXEL_CRS, center: [0, 0], zoom: 0, minZoom: -14, maxZoom: 6, zoomSnap: 0,
      zoomAnimation: false, inertia: false, doubleClickZoom: false,
      boxZoom: false, attributionControl: false, trackResize: false, layers: [this.#layers],
    }));
    fitButton.onclick = () => this.#fitBounds();
    new ResizeObserver(() => this.updateSize()).observe(container);
    map.on("dragstart zoomstart", () => (this.#isFitted = false));
    map.on("moveend", () => {
      container.classList.toggle("magnified", map.getZoom() > 2);
      requestAnimationFrame(() => this.#separateLabels());
    });
    map.on("mousemove", ({ latlng }) => {
      if (this.description.is_footage) cursor.value = `${toPixel(latlng).map(Math.round).join(", ")} px`;
    });
    map.on("mouseout", () => (cursor.value = ""));
    let lastClick = {};
    map.on("click", ({ latlng, containerPoint, originalEvent }) => {
      if (this.#wasDragged) return;
      // Not the event's `detail`, which does not count taps in every browser.
      const isDoubleClick = originalEvent.timeStamp - lastClick.time < DOUBLE_CLICK_MS
        && containerPoint.distanceTo(lastClick.point) < MIN_DRAG_PX;
      lastClick = { time: originalEvent.timeStamp, point: containerPoint };
      onClick(this, toPixel(latlng), findTarget(originalEvent), isDoubleClick);
    });
    container.addEventListener("pointerdown", (event) => {
      this.#wasDragged = false;
      // Chromium otherwise ends a fast drag with an invisible fling, which swallows the next tap.
      // The listener is on the touched element, as a redraw may detach it from the container.
      event.target.addEventListener("touchmove", preventDefault, { passive: false });
      const target = findTarget(event);
      if (target && event.isPrimary && !event.button && canDrag(target)) {
        this.#trackDrag(event, target, onDrag);
      }
    }, true);
  }

  // The container captures the pointer, because each update replaces the dragged element.
  #trackDrag(start, target, onDrag) {
    const [map, controller] = [this.#map, new AbortController()];
    const getPixel = (event) => toPixel(map.mouseEventToLatLng(event));
    const startPixel = getPixel(start);
    const handleEvent = (event) => {
      if (event.pointerId !== start.pointerId) return;
      const distance = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY);
      const isFinal = event.type !== "pointermove";
      if (!isFinal && !this.#wasDragged && distance >= MIN_DRAG_PX) {
        this.#wasDragged = true;
        map.getContainer().setPointerCapture(event.pointerId);
      }
      if (this.#wasDragged) {
        const from = target.pixel ?? startPixel;
        const end = event.type === "pointercancel" ? startPixel : getPixel(event);
        const to = from.map((value, axis) => +(value + end[axis] - startPixel[axis]).toFixed(1));
        onDrag({ view: this, target, from, to, isFinal });
      }
      if (isFinal) {
        controller.abort();
        map.dragging.enable();
      }
    };
    map.dragging.disable();
    for (const type of ["pointermove", "pointerup", "pointercancel"]) {
      addEventListener(type, handleEvent, { signal: controller.signal });
    }
  }

  updateSize() {
    this.#map.invalidateSize({ animate: false });
    if (this.#isFitted) this.#fitBounds();
    this.#separateLabels();
  }

  #fitBounds() {
    if (this.element.hidden) return;
    this.#map.fitBounds(this.description.bounds.map(toLatLng), { animate: false });
    this.#isFitted = true;
  }

  update(description, selectedId) {
    const hasNewBounds = String(description.bounds) !== String(this.description?.bounds);
    this.description = description;
    this.id = this.element.dataset.view = description.id;
    this.labels.title.textContent = description.title;
    this.labels.caption.textContent = this.labels.caption.title = description.caption;
    // A refit during a drag would move the view under the pointer.
    if (hasNewBounds && this.#isFitted && this.#map.dragging.enabled()) this.#fitBounds();
    this.#layers.clearLayers();
    if (this.element.hidden) return;
    for (const overlay of description.overlays) this.#drawOverlay(overlay, overlay.id === selectedId);
    this.#separateLabels();
  }

  // `loadImage` resolves to {url, caption}. Only the latest of several waiting requests is made.
  async updateImage(time, loadImage) {
    const request = this.#imageRequest;
    const getKey = () => `${this.description.image_key} ${request.time}`;
    request.time = time;
    if (request.isLoading || this.element.hidden) return;
    request.isLoading = true;
    this.element.ariaBusy = true;
    while (request.key !== getKey()) {
      const bounds = this.description.bounds.map(toLatLng);
      request.key = getKey();
      try {
        const { url, caption } = await loadImage(this.id, request.time);
        this.#image ??= L.imageOverlay(url, bounds, { pane: "tilePane" }).addTo(this.#map);
        this.#image.setUrl(url).setBounds(L.latLngBounds(bounds));
        this.labels.frame.textContent = caption;
      } catch (error) {
        this.labels.frame.textContent = error.message;
      }
    }
    this.element.ariaBusy = request.isLoading = false;
  }

  #drawOverlay({ id, kind, state, fills, strokes, markers }, isSelected) {
    const className = `${kind} ${state} ${isSelected ? "selected" : ""}`;
    const addLayer = (layer, target) => {
      const element = layer.addTo(this.#layers).getElement();
      if (id) element.editorTarget = { id, ...target };
    };
    for (const [paths, makeLayer, role] of [
      [fills, L.polygon, "fill"], [strokes, L.polyline, "halo"], [strokes, L.polyline, "stroke"],
    ]) {
      if (!paths.length) continue;
      const options = { className: `${className} ${role}`, interactive: false };
      addLayer(makeLayer(paths.map((path) => path.map(toLatLng)), options), { role });
    }
    for (const { role, pixel, index, text, angle } of markers) {
      if (["midpoint", "prediction"].includes(role) && !isSelected) continue;
      const html = createElement("div");
      if (text) html.append(createElement("span", "", text));
      if (angle !== undefined) html.style.setProperty("--angle", `${angle}deg`);
      const icon = L.divIcon({ html, className: `${className} ${role}`, iconSize: [0, 0] });
      const zIndexOffset = 1000 * (2 * (role === "handle") + isSelected);
      const options = { icon, zIndexOffset, interactive: false, keyboard: false };
      addLayer(L.marker(toLatLng(pixel), options), { role, index, pixel });
    }
  }

  // Moves each label into the view, and to the nearest free row. One of the grid is hidden instead.
  #separateLabels() {
    const labels = [".label.zones", ".arrow", ".label:not(.zones, .post)", ".label.post"].flatMap(
      (selector) => [...this.element.querySelectorAll(`${selector} span`)]);
    for (const label of labels) label.style.cssText = "";
    const [placed, view] = [[], this.#map.getContainer().getBoundingClientRect()];
    labels.map((label) => label.getBoundingClientRect()).forEach((box, index) => {
      const overhang = Math.max(0, box.right - view.right) - Math.max(0, view.left - box.left);
      const shiftX = Math.abs(overhang) < box.width ? -overhang : 0;
      box.x += shiftX;
      const isFree = (shift) => placed.every((other) => other.left >= box.right
        || other.right <= box.left || Math.abs(other.top - box.top - shift) >= box.height);
      const isGrid = labels[index].closest(".post");
      const shift = (isGrid ? [0] : [0, 1, -1, 2, -2, 3, -3]).map((x) => x * (box.height + 1)).find(isFree);
      if (shift === undefined && isGrid) labels[index].style.display = "none";
      else labels[index].style.transform = `translate(${shiftX}px, ${shift ?? 0}px)`;
      placed.push({ left: box.left, right: box.right, top: box.top + (shift ?? 0) });
    });
  }
}

function findTarget(event) {
  return event.composedPath().find((element) => element.editorTarget)?.editorTarget;
}
