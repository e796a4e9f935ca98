// What all pages share. Text enters a page only as text nodes, so no name can become markup.

export const byId = (id) => document.getElementById(id);
export const thousands = (number) => number.toLocaleString("en");

export function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.flat().filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export async function request(path, method = "GET", body = undefined) {
  const options = { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, options).catch(() => Promise.reject(new Error("the service cannot be reached")));
  if (response.ok) return response;
  const detail = await response.json().then((answer) => answer.detail, () => response.statusText);
  throw new Error(detail);
}

export const api = async (path, method, body) => (await request(`/api/${path}`, method, body)).json();

/** Stays until it is clicked, so that a decision that was not saved cannot pass unseen. */
export function showProblem(text) {
  byId("problem")?.remove();
  document.body.append(element("div", { id: "problem", role: "alert", onclick: (event) => event.target.remove() }, text));
}

addEventListener("unhandledrejection", (event) => showProblem(event.reason.message));
