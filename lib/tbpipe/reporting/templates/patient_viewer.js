// The CT report's slice viewer. reporting/slice_stack.py describes the data in #frames.
const { images, labels, labelShape, sliceRanges, sliceCount } = JSON.parse(document.getElementById("frames").textContent);
const [viewport, slider, marker, position] = ["viewport", "slider", "marker", "position"].map((id) =>
  document.getElementById(id),
);
const image = viewport.querySelector("img");
const canvas = viewport.querySelector("canvas");
const checkboxes = [...document.querySelectorAll("#overlays input[data-bit]")];

const CANVAS_WIDTH = 700;
const LUNG_BIT_COUNT = 2;
const FILL_ALPHA = 60;
const WHEEL_PIXELS_PER_FRAME = 30;
const DRAG_PIXELS_PER_FRAME = 5;
const KEY_STEPS = {
  ArrowUp: -1, ArrowLeft: -1, ArrowDown: 1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity,
};

const [rowCount, columnCount] = labelShape;
// The canvas is finer than the labels, so that outlines stay thin on a coarse scan.
const scale = Math.max(Math.round(CANVAS_WIDTH / columnCount), 1);
canvas.width = columnCount * scale;
canvas.height = rowCount * scale;

let frameIndex = Number(slider.value);
let selectedRow = null;
let latestDrawId = 0;

async function decodeLabels(index) {
  const bytes = Uint8Array.from(atob(labels[index]), (character) => character.charCodeAt(0));
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new Uint8Array(await new Response(stream).arrayBuffer());
}

/** Outline one checkbox's region in `pixels`, and tint a finding's interior. */
function paintOverlay(pixels, frameLabels, checkbox) {
  const bit = Number(checkbox.dataset.bit);
  const color = Number.parseInt(checkbox.dataset.color.slice(1), 16);
  const isInside = (row, column) =>
    column >= 0 && column < columnCount && (frameLabels[row * columnCount + column] >> bit) & 1;
  for (let row = 0; row < rowCount; row++) {
    for (let column = 0; column < columnCount; column++) {
      if (!isInside(row, column)) continue;
      for (let y = 0; y < scale; y++) {
        for (let x = 0; x < scale; x++) {
          const isEdge =
            (y === 0 && !isInside(row - 1, column)) ||
            (y === scale - 1 && !isInside(row + 1, column)) ||
            (x === 0 && !isInside(row, column - 1)) ||
            (x === scale - 1 && !isInside(row, column + 1));
          if (!isEdge && bit < LUNG_BIT_COUNT) continue;
          const offset = 4 * ((row * scale + y) * canvas.width + column * scale + x);
          pixels[offset] = color >> 16;
          pixels[offset + 1] = (color >> 8) & 255;
          pixels[offset + 2] = color & 255;
          pixels[offset + 3] = isEdge ? 255 : FILL_ALPHA;
        }
      }
    }
  }
}

async function drawFrame() {
  const drawId = ++latestDrawId;
  viewport.ariaBusy = "true";
  const frameLabels = await decodeLabels(frameIndex);
  if (drawId !== latestDrawId) return;
  const overlay = new ImageData(canvas.width, canvas.height);
  for (const checkbox of checkboxes) {
    if (checkbox.checked) paintOverlay(overlay.data, frameLabels, checkbox);
  }
  image.src = `data:image/jpeg;base64,${images[frameIndex]}`;
  canvas.getContext("2d").putImageData(overlay, 0, 0);
  marker.hidden = Number(selectedRow?.dataset.frame) !== frameIndex;
  const [first, last] = sliceRanges[frameIndex];
  position.value = `${first === last ? `Slice ${first}` : `Slices ${first}\u2013${last}`} of ${sliceCount} from the top.`;
  slider.ariaValueText = position.value;
  viewport.ariaBusy = "false";
}

function showFrame(index) {
  frameIndex = Math.min(Math.max(index, 0), images.length - 1);
  slider.value = frameIndex;
  drawFrame();
}

slider.addEventListener("input", () => showFrame(Number(slider.value)));
document.getElementById("overlays").addEventListener("change", () => {
  canvas.hidden = false;
  drawFrame();
});

let wheelPixels = 0;
viewport.addEventListener(
  "wheel",
  (event) => {
    if (event.ctrlKey) return; // The browser zooms.
    event.preventDefault();
    // A mouse's notch moves by one frame, and so does a touchpad's series of small steps.
    wheelPixels += event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : WHEEL_PIXELS_PER_FRAME);
    if (Math.abs(wheelPixels) < WHEEL_PIXELS_PER_FRAME) return;
    showFrame(frameIndex + Math.sign(wheelPixels));
    wheelPixels = 0;
  },
  { passive: false },
);

document.getElementById("viewer").addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey) return;
  if (event.key.toLowerCase() === "o") {
    canvas.hidden = !canvas.hidden;
  } else if (Object.hasOwn(KEY_STEPS, event.key) && event.target.type !== "radio") {
    event.preventDefault();
    showFrame(frameIndex + KEY_STEPS[event.key]);
  }
});

let dragStart = null;
viewport.addEventListener("pointerdown", (event) => {
  dragStart = { pointerId: event.pointerId, y: event.clientY, frameIndex };
  viewport.setPointerCapture(event.pointerId);
});
viewport.addEventListener("pointermove", (event) => {
  if (event.pointerId !== dragStart?.pointerId) return;
  showFrame(dragStart.frameIndex + Math.trunc((event.clientY - dragStart.y) / DRAG_PIXELS_PER_FRAME));
});
viewport.addEventListener("lostpointercapture", () => (dragStart = null));

for (const row of document.querySelectorAll("#lesions tbody tr")) {
  row.addEventListener("click", () => {
    selectedRow?.classList.remove("selected");
    selectedRow = row;
    row.classList.add("selected");
    marker.style.left = `${100 * row.dataset.x}%`;
    marker.style.top = `${100 * row.dataset.y}%`;
    showFrame(Number(row.dataset.frame));
    viewport.scrollIntoView({ block: "nearest" });
  });
}

drawFrame();
