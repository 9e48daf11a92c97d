// The report's event review: a count opens its events, and an event plays its moment in the video.

const PAGE_SIZE = 24;
const THUMBNAIL_SIZE = [240, 160];
const RELOAD_INTERVAL_MS = 15_000;
const VIDEO_NAME = "tracks.mp4";

const getElement = (id) => document.getElementById(id);
const settings = JSON.parse(getElement("settings").textContent);
const { clipOffsets, markerResolution } = settings;
const dialog = getElement("review");
const video = dialog.querySelector("video");
const thumbnailVideo = Object.assign(document.createElement("video"), { muted: true, preload: "auto" });

let events; // an array for each field, decoded when first needed
let filter = {};
let matches = []; // indices into `events`
let selected = 0; // index into `matches`
let shownPage = -1;
let isPlayingClip = false;
let isZoomed = innerWidth < 760;
let frameTime = 0; // of the frame on screen: `currentTime` also advances between two frames
let thumbnailQueue = [];

async function decodeEvents() {
  const text = atob(getElement("event-data").textContent);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function formatTimestamp(time) {
  if (settings.clockStart) {
    const text = new Date(Date.parse(settings.clockStart) + 1000 * time + 50).toISOString();
    return text.slice(settings.hasDate ? 5 : 11, 21).replace("T", " ");
  }
  const tenths = Math.round(Math.abs(time) * 10);
  const hours = Math.floor(tenths / 36_000);
  const text = new Date(100 * tenths).toISOString().slice(14, 21);
  return (time < 0 ? "-" : "") + (hours ? `${hours}:${text}` : text.replace(/^0/, ""));
}

function describeSeries(index) {
  const [kind, name, direction] = settings.series[index];
  return [name, direction || kind];
}

function describeMovement(index) {
  const [, origin, destination] = settings.movements[index];
  return `${origin || "unknown"} → ${destination || "unknown"}`;
}

function describeEvent(index) {
  const [kind] = settings.series[events.series[index]];
  const suffix = events.isTrackEnd[index] ? (kind === "entry" ? " (appeared)" : " (disappeared)") : "";
  const track = `${settings.classes[events.class[index]] || "track"} ${events.id[index]}`;
  const [name, action] = describeSeries(events.series[index]);
  return [name, action + suffix, track, formatTimestamp(events.time[index])];
}

function isMatch(index) {
  const { series, className, movement, movementKind, start = -Infinity, end = Infinity } = filter;
  return (
    start <= events.time[index] &&
    events.time[index] < end &&
    (!series || series.includes(events.series[index])) &&
    (className == null || className === settings.classes[events.class[index]]) &&
    (movement == null || movement === events.movement[index]) &&
    (!movementKind || movementKind === settings.movements[events.movement[index]]?.[0])
  );
}

async function openReview(newFilter) {
  events ??= await decodeEvents();
  filter = newFilter;
  matches = [...events.time.keys()].filter(isMatch);
  const { series, className, movement, start, end } = filter;
  getElement("review-title").textContent = [
    `${matches.length.toLocaleString("en")} ${matches.length === 1 ? "event" : "events"}`,
    series?.length > 1 && settings.series[series[0]][1],
    movement != null && describeMovement(movement),
    start != null && `${formatTimestamp(start)} to ${formatTimestamp(end)}`,
  ]
    .filter(Boolean)
    .join(" · ");
  getElement("series-filter").value = series?.length === 1 ? series[0] : "";
  getElement("class-filter").selectedIndex = settings.classes.indexOf(className) + 1;
  if (!dialog.open) dialog.showModal();
  shownPage = -1;
  selectEvent(0);
}

function showPage(page) {
  const first = page * PAGE_SIZE;
  const indices = matches.slice(first, first + PAGE_SIZE);
  shownPage = page;
  thumbnailQueue = [];
  getElement("events").replaceChildren(...indices.map((index, offset) => makeCard(index, first + offset)));
  getElement("page-range").textContent = indices.length ? `${first + 1} to ${first + indices.length}` : "";
  getElement("previous-page").disabled = page === 0;
  getElement("next-page").disabled = first + PAGE_SIZE >= matches.length;
  seekNextThumbnail();
}

function makeCard(index, position) {
  const item = document.createElement("li");
  const button = item.appendChild(document.createElement("button"));
  button.style.setProperty("--color", `rgb(${settings.colors[events.series[index]]})`);
  button.onclick = () => selectEvent(position);
  if (!getElement("screen").hidden) {
    const canvas = button.appendChild(document.createElement("canvas"));
    [canvas.width, canvas.height] = THUMBNAIL_SIZE;
    thumbnailQueue.push({ index, canvas });
  }
  const [name, action, track, time] = describeEvent(index);
  for (const text of [name, `${time} · ${action}`, track]) {
    button.append(Object.assign(document.createElement("span"), { textContent: text, title: text }));
  }
  return item;
}

function selectEvent(position) {
  selected = Math.max(Math.min(position, matches.length - 1), 0);
  const page = Math.floor(selected / PAGE_SIZE);
  if (page !== shownPage) showPage(page);
  for (const [offset, button] of getElement("events").querySelectorAll("button").entries()) {
    button.setAttribute("aria-current", offset === selected % PAGE_SIZE);
  }
  dialog.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  getElement("previous").disabled = selected === 0;
  getElement("next").disabled = selected + 1 >= matches.length;
  const index = matches[selected];
  getElement("event-description").textContent =
    index === undefined ? "" : [...describeEvent(index), `frame ${events.frame[index]}`].join(" · ");
  if (getElement("screen").hidden) showEventOnMap(index);
  else playClip(index);
  applyZoom();
}

/** While the zoom is on, magnifies the video around the selected event. */
function applyZoom() {
  const [marker] = isZoomed && matches.length ? getMarkers(matches[selected], 0) : [];
  const zoom = marker ? Math.min(Math.max(0.3 / Math.max(marker.width, marker.height), 2), 5) : 1;
  const centre = marker ? [marker.x + marker.width / 2, marker.y + marker.height / 2] : [0, 0];
  const shifts = centre.map((value) => `${100 * Math.min(Math.max(0.5 - zoom * value, 1 - zoom), 0)}%`);
  getElement("stage").style.cssText = `transform: translate(${shifts}) scale(${zoom}); --zoom: ${zoom}`;
  getElement("zoom").setAttribute("aria-pressed", isZoomed);
}

function makeSvgElement(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const entry of Object.entries(attributes)) element.setAttribute(...entry);
  return element;
}

function showEventOnMap(index) {
  const map = getElement("map").cloneNode(true);
  map.removeAttribute("id");
  if (index !== undefined) {
    const [cx, cy] = events.mapPosition.slice(2 * index, 2 * index + 2);
    map.append(makeSvgElement("circle", { cx, cy, r: 8 }));
  }
  getElement("event-map").replaceChildren(map);
}

function showVideoProblem(message) {
  getElement("screen").hidden = true;
  getElement("no-video").hidden = false;
  getElement("no-video").querySelector("p").textContent = message;
  getElement("video-notice").textContent = message;
}

/** Returns the position in the video at which the step nearest to an event is shown. */
function getEventPosition(index) {
  return events.time[index] - settings.videoStart + settings.stepDuration / 2;
}

function playClip(index) {
  isPlayingClip = index !== undefined;
  if (!isPlayingClip) return video.pause();
  video.currentTime = Math.max(getEventPosition(index) + clipOffsets[0], 0);
  playVideo();
}

function playVideo() {
  video.play().catch(() => {}); // rejected if a pause interrupts it
}

/** Pauses at the event itself once its clip has been played. */
function endClip() {
  const position = getEventPosition(matches[selected]);
  if (!isPlayingClip || !(video.ended || video.currentTime >= position + clipOffsets.at(-1) - 0.3)) return;
  isPlayingClip = false;
  video.pause();
  video.currentTime = position;
}

/** Returns an event's track in each panel, at `offset` seconds from it, as fractions of the video. */
function getMarkers(index, offset) {
  const panelLength = 2 + 2 * clipOffsets.length;
  const eventLength = events.markers.length / events.time.length;
  const sample = (offset - clipOffsets[0]) / (clipOffsets[1] - clipOffsets[0]);
  if (!(sample >= 0 && sample <= clipOffsets.length - 1)) return [];
  const markers = [];
  for (let start = index * eventLength; start < (index + 1) * eventLength; start += panelLength) {
    const [width, height, ...centres] = events.markers
      .slice(start, start + panelLength)
      .map((value) => (value < 0 ? NaN : value / markerResolution));
    const [x, y] = [0, 1].map((axis) => {
      const [before, after] = [Math.floor, Math.ceil].map((round) => centres[2 * round(sample) + axis]);
      return before + (after - before) * (sample % 1);
    });
    if (x + y + width >= 0) markers.push({ x: x - width / 2, y: y - height / 2, width, height });
  }
  return markers;
}

function drawMarkers() {
  const index = matches[selected];
  const markers = index === undefined ? [] : getMarkers(index, frameTime - events.time[index]);
  const rectangles = markers.map((marker) =>
    makeSvgElement("rect", {
      rx: 6,
      ...Object.fromEntries(Object.entries(marker).map(([key, value]) => [key, `${100 * value}%`])),
    }),
  );
  getElement("markers").replaceChildren(...rectangles);
}

function handleVideoFrame(_, { mediaTime }) {
  frameTime = mediaTime + settings.videoStart;
  drawMarkers();
  video.requestVideoFrameCallback(handleVideoFrame);
}

function seekNextThumbnail() {
  if (thumbnailQueue.length && thumbnailVideo.readyState) {
    thumbnailVideo.currentTime = getEventPosition(thumbnailQueue[0].index);
  }
}

/** Crops the video around the track, in the panel where that is largest. */
function drawThumbnail() {
  if (!thumbnailQueue.length || thumbnailVideo.seeking) return;
  const { index, canvas } = thumbnailQueue.shift();
  const { videoWidth, videoHeight } = thumbnailVideo;
  const [marker = { x: 0, y: 0, width: 1, height: 1 }] = getMarkers(index, 0);
  const [width, height] = [marker.width * videoWidth, marker.height * videoHeight];
  const [x, y] = [marker.x * videoWidth, marker.y * videoHeight];
  const scale = Math.min(0.72 * canvas.height / height, 0.72 * canvas.width / width, 1.6);
  const context = canvas.getContext("2d");
  context.translate(canvas.width / 2, canvas.height / 2);
  context.scale(scale, scale);
  context.translate(-x - width / 2, -y - height / 2);
  context.drawImage(thumbnailVideo, 0, 0);
  Object.assign(context, { strokeStyle: "#ffd60a", lineWidth: 3 / scale });
  context.strokeRect(x, y, width, height);
  canvas.dataset.drawn = "";
  seekNextThumbnail();
}

video.onloadedmetadata = () => {
  const expectedDuration = settings.lastStep - settings.videoStart;
  if (Math.abs(video.duration - expectedDuration) > 1 + 2 * settings.stepDuration) {
    return showVideoProblem("This video has another length than this run's, so it is not played.");
  }
  getElement("screen").style.setProperty("--aspect-ratio", video.videoWidth / video.videoHeight);
  getElement("screen").hidden = false;
  getElement("no-video").hidden = true;
  getElement("video-notice").textContent = "";
  thumbnailVideo.src = video.src;
  shownPage = -1;
  if (dialog.open) selectEvent(selected);
};
video.onerror = () =>
  showVideoProblem(`${VIDEO_NAME} is not beside this report, or cannot be played. Events are shown on the map.`);
video.ontimeupdate = video.onplay = video.onpause = () => {
  endClip();
  getElement("play").textContent = video.paused ? "Play" : "Pause";
  getElement("position").value = (100 * video.currentTime) / video.duration;
};
getElement("play").onclick = video.onclick = () => {
  isPlayingClip = false;
  if (video.paused) playVideo();
  else video.pause();
};
getElement("position").oninput = ({ target }) => {
  isPlayingClip = false;
  video.currentTime = (target.value * video.duration) / 100;
};
getElement("zoom").onclick = () => {
  isZoomed = !isZoomed;
  applyZoom();
};
video.onseeked = drawMarkers;
video.requestVideoFrameCallback(handleVideoFrame);
thumbnailVideo.onloadeddata = seekNextThumbnail;
thumbnailVideo.onseeked = drawThumbnail;

document.addEventListener("click", (click) => {
  const target = click.target.closest("[data-filter]");
  if (!target) return;
  click.preventDefault();
  const newFilter = JSON.parse(target.dataset.filter);
  if (target.dataset.bins) {
    const [start, duration, count] = JSON.parse(target.dataset.bins);
    const { left, width } = target.getBoundingClientRect();
    newFilter.start = start + duration * Math.floor((count * (click.clientX - left)) / width);
    newFilter.end = newFilter.start + duration;
  }
  openReview(newFilter);
});
document.addEventListener("keydown", ({ key, target }) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (step && dialog.open && !target.matches("select, input")) selectEvent(selected + step);
});
dialog.onclose = () => video.pause();
getElement("close").onclick = () => dialog.close();
getElement("previous").onclick = () => selectEvent(selected - 1);
getElement("next").onclick = () => selectEvent(selected + 1);
getElement("previous-page").onclick = () => selectEvent((shownPage - 1) * PAGE_SIZE);
getElement("next-page").onclick = () => selectEvent((shownPage + 1) * PAGE_SIZE);
getElement("video-file").onchange = ({ target }) => (video.src = URL.createObjectURL(target.files[0]));

const seriesFilter = getElement("series-filter");
seriesFilter.append(new Option("All lines and zones", ""));
seriesFilter.append(...settings.series.map((_, index) => new Option(describeSeries(index).join(" · "), index)));
seriesFilter.onchange = () => {
  const { className, start, end } = filter;
  openReview({ className, start, end, series: seriesFilter.value ? [Number(seriesFilter.value)] : null });
};
const classFilter = getElement("class-filter");
classFilter.append(...["All classes", ...settings.classes].map((name) => new Option(name || "no class")));
classFilter.hidden = !settings.classes.length;
classFilter.onchange = () => openReview({ ...filter, className: settings.classes[classFilter.selectedIndex - 1] });

if (settings.hasEvents && settings.hasVideo) {
  video.src = VIDEO_NAME;
} else if (settings.hasEvents) {
  showVideoProblem("This run has no video. Events are shown on the map.");
  dialog.querySelector("label").hidden = true;
}
addEventListener("beforeprint", () => document.querySelector("details")?.setAttribute("open", ""));
// Chromium may keep placeholder glyphs after the embedded font has loaded, until a font property changes.
document.fonts.ready.then(() => (document.body.style.fontKerning = "normal"));
if (settings.isRunning) setInterval(() => dialog.open || location.reload(), RELOAD_INTERVAL_MS);
