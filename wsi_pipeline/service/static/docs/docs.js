import { byId, element, request } from "/page.js";

const schema = await (await request("/openapi.json")).json();

function typeOf(field) {
  if (field.anyOf) return field.anyOf.map(typeOf).join(" or ");
  if (field.enum) return field.enum.join(" | ");
  return field.type === "array" ? `list of ${typeOf(field.items ?? field.prefixItems[0])}` : field.type;
}

function fields(operation) {
  const reference = operation.requestBody?.content["application/json"].schema.$ref;
  const body = reference ? schema.components.schemas[reference.split("/").pop()].properties : {};
  const inQuery = (operation.parameters ?? []).filter((parameter) => parameter.in === "query");
  return [
    ...inQuery.map((parameter) => [parameter.name, "query", typeOf(parameter.schema), ""]),
    ...Object.entries(body).map(([name, field]) => [name, "body", typeOf(field), field.description ?? ""]),
  ];
}

for (const [path, methods] of Object.entries(schema.paths)) {
  for (const [method, operation] of Object.entries(methods)) {
    const rows = fields(operation).map((texts) => element("tr", {}, texts.map((text) => element("td", {}, text))));
    byId("operations").append(element("section", { className: "panel" },
      element("div", { className: "row" },
        element("span", { className: "method" }, method.toUpperCase()), element("code", {}, path),
        element("span", { className: "quiet" }, operation.description.split("`").map((text, at) => (at % 2 ? element("code", {}, text) : text)))),
      rows.length > 0 && element("table", {}, rows)));
  }
}
