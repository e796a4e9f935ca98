// The deep-zoom slide, with boxes on one canvas above it. Coordinates are level-0 pixels of the whole plane.
import { byId, showProblem } from "/page.js";
import { CLASS, COLUMNS } from "/review.js";

const MOST_OUTLINES = 1500;  // the lower-scoring rest in view are dots, which cost far less
const FIELD_UM = 260, MIN_DRAG = 4, BLUE = "#1a5fb4", GREEN = "#17794a";

export class Stage {
  constructor(review, { onPick, onDrawn }) {
    const { summary, tile_size: tileSize, top_level: maxLevel } = review.slide;
    const [width, height] = summary.slide.size;
    Object.assign(this, { review, width, mpp: summary.slide.mpp[0], keys: [], selected: null, tool: null, sketch: null, outlines: true });
    this.viewer = OpenSeadragon({
      id: "slide", drawer: "canvas", showNavigationControl: false, showNavigator: true, navigatorSizeRatio: 0.16,
      navigatorAutoFade: false, navigatorOpacity: 1, navigatorBackground: "#fff", navigatorBorderColor: "#c4cdd8", navigatorDisplayRegionColor: BLUE,
      animationTime: 0.5, maxZoomPixelRatio: 4 * devicePixelRatio, zoomPerScroll: 1.4, imageLoaderLimit: 4,
      gestureSettingsMouse: { clickToZoom: false, dblClickToZoom: true },
      tileSources: {
        width, height, tileSize, tileOverlap: 0, maxLevel, minLevel: Math.min(maxLevel, Math.log2(tileSize)),
        getTileUrl: (level, column, row) => review.url(`tiles/${level}/${column}_${row}.jpg`),
      },
    });
    this.opened = new Promise((resolve) => this.viewer.addOnceHandler("open", resolve));
    const on = (name, handler) => this.viewer.addHandler(name, handler);
    on("update-viewport", () => this.paint());
    on("tile-load-failed", () => byId("problem") ?? showProblem("Part of the slide could not be loaded; reload the page."));
    on("canvas-key", (event) => { event.preventDefaultAction = true; });
    on("canvas-click", (event) => event.quick && !this.tool && onPick(this.keyAt(...this.toPlane(event.position))));
    on("canvas-press", (event) => { this.sketch = this.tool && [...this.toPlane(event.position), ...this.toPlane(event.position)]; });
    on("canvas-drag", (event) => {
      if (!this.sketch) return;
      event.preventDefaultAction = true;
      this.sketch.splice(2, 2, ...this.toPlane(event.position));
      this.paint();
    });
    on("canvas-release", () => {
      if (!this.sketch) return;
      const [left, top, right, bottom] = review.slide.bounds, [xa, ya, xb, yb] = this.sketch;
      const box = [Math.max(left, Math.min(xa, xb)), Math.max(top, Math.min(ya, yb)), Math.min(right, Math.max(xa, xb)), Math.min(bottom, Math.max(ya, yb))];
      this.sketch = null;
      this.paint();
      if (Math.min(box[2] - box[0], box[3] - box[1]) * this.frame().scale >= MIN_DRAG) onDrawn(box);
    });
  }

  /** Screen pixels per slide pixel, and the slide pixel at the top left. */
  frame() {
    const bounds = this.viewer.viewport.getBounds(true);
    return { scale: byId("slide").clientWidth / (bounds.width * this.width), left: bounds.x * this.width, top: bounds.y * this.width };
  }

  toPlane({ x, y }) {
    const { scale, left, top } = this.frame();
    return [left + x / scale, top + y / scale];
  }

  show([x0, y0, x1, y1], immediately = false) {
    const parts = [x0, y0, x1 - x0, y1 - y0].map((part) => part / this.width);
    this.viewer.viewport.fitBounds(new OpenSeadragon.Rect(...parts), immediately);
  }

  flyTo([x0, y0, x1, y1]) {
    const half = Math.max(FIELD_UM / this.mpp, 1.5 * (x1 - x0), 1.5 * (y1 - y0)) / 2, x = (x0 + x1) / 2, y = (y0 + y1) / 2;
    this.show([x - half, y - half, x + half, y + half]);
  }

  /** The smallest box at a point, so that a cell can be picked inside a larger one or a region. */
  keyAt(x, y) {
    const slack = 3 / this.frame().scale, area = ({ box }) => (box[2] - box[0]) * (box[3] - box[1]);
    const keys = [...this.keysIn(x - slack, y - slack, x + slack, y + slack), ...this.review.regions.map((each) => each.subject)];
    const holds = ({ box }) => box[0] - slack <= x && x <= box[2] + slack && box[1] - slack <= y && y <= box[3] + slack;
    return keys.map((key) => this.review.item(key)).filter(holds).sort((a, b) => area(a) - area(b))[0]?.key;
  }

  keysIn(x0, y0, x1, y1) {
    const table = this.review.table;
    return this.keys.filter((key) => {
      const at = key * COLUMNS;
      return typeof key !== "number" || (table[at] <= x1 && table[at + 1] <= y1 && table[at + 2] >= x0 && table[at + 3] >= y0);
    });
  }

  paint() {
    const canvas = byId("boxes"), context = canvas.getContext("2d"), { review } = this, { scale, left, top } = this.frame();
    const { clientWidth: width, clientHeight: height } = canvas;
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    context.scale(devicePixelRatio, devicePixelRatio);
    this.paintScale(scale);
    const outline = ([x0, y0, x1, y1], colour, lineWidth, margin = 0, dash = []) => {
      Object.assign(context, { strokeStyle: colour, lineWidth }).setLineDash(dash);
      context.strokeRect((x0 - left) * scale - margin, (y0 - top) * scale - margin, (x1 - x0) * scale + 2 * margin, (y1 - y0) * scale + 2 * margin);
    };
    context.font = "600 12px system-ui";
    for (const [x0, y0, x1, y1] of review.slide.unread) {
      context.fillStyle = "#0009";
      context.fillRect((x0 - left) * scale, (y0 - top) * scale, Math.max(4, (x1 - x0) * scale), Math.max(4, (y1 - y0) * scale));
      context.fillStyle = "#fff";
      if ((x1 - x0) * scale > 130) context.fillText("Could not be read", (x0 - left) * scale + 8, (y0 - top) * scale + 18);
    }
    if (this.sketch) outline(this.sketch, BLUE, 2, 0, [6, 4]);
    if (!this.outlines) return;

    Object.assign(context, { fillStyle: `${GREEN}14`, strokeStyle: GREEN, lineWidth: 2 }).setLineDash([8, 5]);
    for (const { rings } of review.regions) {
      context.beginPath();
      for (const ring of rings) ring.forEach(([x, y], at) => context[at ? "lineTo" : "moveTo"]((x - left) * scale, (y - top) * scale));
      context.fill("evenodd");
      context.stroke();
    }
    const inView = this.keysIn(left, top, left + width / scale, top + height / scale), dots = [], outlined = [];
    inView.forEach((key, at) => (at < MOST_OUTLINES || typeof key !== "number" || review.byRank.has(key) ? outlined : dots).push(key));
    if (dots.length) context.drawImage(this.dotted(dots, width, height), 0, 0);
    for (const { box, colour, decision } of outlined.map((key) => review.item(key)).reverse()) {
      outline(box, colour, decision?.name ? 3.5 : 2, 1, decision && !decision.name ? [3, 3] : []);
    }
    const chosen = review.item(this.selected);
    if (chosen) outline(chosen.box, BLUE, 2, 7);
  }

  dotted(ranks, width, height) {
    const { table, slide } = this.review, { scale, left, top } = this.frame();
    const image = new ImageData(width, height), pixels = new Uint32Array(image.data.buffer);
    const colours = new Uint32Array(Uint8Array.from(slide.classes.flatMap((each) => [...each.colour, 255])).buffer);
    for (const rank of ranks) {
      const at = rank * COLUMNS;
      const x = Math.floor(((table[at] + table[at + 2]) / 2 - left) * scale), y = Math.floor(((table[at + 1] + table[at + 3]) / 2 - top) * scale);
      if (x < 0 || y < 0 || x >= width - 1 || y >= height - 1) continue;
      const place = y * width + x;
      pixels[place] = pixels[place + 1] = pixels[place + width] = pixels[place + width + 1] = colours[table[at + CLASS]];
    }
    const layer = new OffscreenCanvas(width, height);
    layer.getContext("2d").putImageData(image, 0, 0);
    return layer;
  }

  paintScale(scale) {
    const most = (140 / scale) * this.mpp, power = 10 ** Math.floor(Math.log10(most));
    const microns = power * [5, 2, 1].find((step) => step * power <= most);
    byId("scale").style.width = `${(microns / this.mpp) * scale}px`;
    byId("scale").textContent = microns >= 1000 ? `${microns / 1000} mm` : `${microns} µm`;
  }
}
