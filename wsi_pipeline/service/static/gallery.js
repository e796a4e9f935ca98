// Pictures of cells: a page of cards, and the selected cell in detail.
import { byId, element, request, thousands } from "/page.js";

export const PAGE_SIZE = 48;
const VERDICTS = { accepted: "✓ Accepted", reclassified: "✓ Reclassified", drawn: "✓ Drawn", rejected: "✕ Rejected", reviewed: "Fully reviewed" };

export const dot = (colour) => element("span", { className: "dot", style: `background: ${colour}` });

/** The service centres the cell in a square of this side. */
function outline({ slide }, { box: [x0, y0, x1, y1], colour }) {
  const side = Math.max(slide.context_um / slide.summary.slide.mpp[0], 1.4 * (x1 - x0), 1.4 * (y1 - y0));
  const size = `width: ${(100 * (x1 - x0)) / side}%; height: ${(100 * (y1 - y0)) / side}%`;
  return element("span", { className: "box", style: `${size}; color: ${colour}` });
}

export function renderGallery(review, keys, selected, onPick) {
  const gallery = byId("gallery");
  const loaded = new Map([...gallery.querySelectorAll("img")].map((image) => [image.getAttribute("src"), image]));
  const cards = keys.map((key) => {
    const item = review.item(key), { decision } = item, src = review.url("cell.jpg", item.box);
    const className = ["card", decision?.verdict, key === selected && "selected"].filter(Boolean).join(" ");
    const image = loaded.get(src) ?? element("img", { src, alt: "" });
    loaded.delete(src);
    return element("figure", { className, onclick: () => onPick(key) },
      element("div", { className: "picture" }, image, outline(review, item),
        decision && element("span", { className: "verdict", title: decision.reviewer }, VERDICTS[decision.verdict])),
      element("figcaption", {}, dot(item.colour), element("b", { title: item.name }, item.name), item.score?.toFixed(2)));
  });
  const nothing = element("p", { className: "quiet" }, "No candidate passes these filters. That does not make the slide negative.");
  gallery.replaceChildren(...(cards.length ? cards : [nothing]));
}

export function renderDetail(review, key, withGradCam) {
  const item = review.item(key), detail = byId("detail");
  detail.hidden = !item;
  if (!item) return;
  const { decision, box } = item, [x, y] = review.slide.summary.slide.origin;
  const place = `x ${thousands(Math.round((box[0] + box[2]) / 2 - x))}, y ${thousands(Math.round((box[1] + box[3]) / 2 - y))}`;
  const when = decision && new Date(decision.time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  detail.replaceChildren(element("div", {},
    withGradCam && decision?.verdict !== "reviewed" && gradCam(review, item),
    dot(item.colour), element("b", {}, item.name), element("span", { className: "quiet" }, ` · ${place}`),
    item.guess && element("div", { className: "quiet" }, `Model: ${item.guess}, score ${item.score.toFixed(2)}, no. ${thousands(key + 1)}`),
    decision && element("div", { className: "quiet" }, `${VERDICTS[decision.verdict]} by ${decision.reviewer}, ${when}`)));
}

function gradCam(review, item) {
  const picture = element("div", { className: "picture quiet" }, "Asking the model…"), src = review.url("gradcam.jpg", item.box);
  request(src).then((response) => response.blob()).then(
    () => picture.replaceChildren(element("img", { src, alt: "Grad-CAM" }), outline(review, item)),  // now in the cache
    (error) => picture.replaceChildren(error.message));
  return picture;
}
