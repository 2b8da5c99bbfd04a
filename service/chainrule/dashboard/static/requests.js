// From a form to a request to the API, and to the same request as a curl command.
// What was typed is sent as it is: only the API decides what "2,5" means.

import { setting } from "./dom.js";

// The file that a form holds. Its input is emptied, so that the same file can be picked again.
export const files = new WeakMap();

export const fieldsOf = (form) => [...form.querySelectorAll("[name]")];

// For a field that takes more than text. Valid JSON goes in letter for letter, and the rest as text.
function literal(text) {
  try {
    JSON.parse(text);
    return { json: text.trim() };
  } catch {
    return { json: JSON.stringify(text) };
  }
}

function* entries(form) {
  for (const field of fieldsOf(form)) {
    const has = (flag) => field.hasAttribute(`data-${flag}`);
    if (field.type === "checkbox" && !field.checked) continue;
    if (has("if-changed") && field.selectedOptions[0].defaultSelected) continue;
    for (const text of has("lines") ? field.value.split("\n") : [field.value]) {
      if (text !== "" || has("even-if-empty")) yield { field, text, has };
    }
  }
}

// The body is a tree of Maps, since a column may have any name. A number in a path makes a list.
function insert(tree, [key, ...rest], value, isFallback) {
  if (!rest.length) {
    if (!(isFallback && tree.has(key))) tree.set(key, value);
    return;
  }
  if (!(tree.get(key) instanceof Map)) {
    // A fallback only completes a setting that was begun.
    if (isFallback) return;
    tree.set(key, new Map());
  }
  insert(tree.get(key), rest, value, isFallback);
}

function written(tree) {
  if (!(tree instanceof Map)) return tree.json;
  if (typeof tree.keys().next().value === "number") return `[${[...tree.values()].map(written)}]`;
  return `{${[...tree].map(([key, value]) => `${JSON.stringify(key)}:${written(value)}`)}}`;
}

export function requestOf(form) {
  const sends = setting(form, "sends");
  const url = new URL(setting(form, "url"), location.href);
  const [tree, parts, file] = [new Map(), new FormData(), files.get(form)];
  let position = 0;
  for (const { field, text, has } of entries(form)) {
    if (has("in-path")) url.pathname += encodeURIComponent(text);
    else if (has("in-query") || sends === "file" || sends === "query") url.searchParams.append(field.name, text);
    else if (sends === "parts") parts.append(field.name, field.files?.[0] ?? text);
    else {
      const path = JSON.parse(setting(field, "path")) ?? field.name.split(".");
      if (field.type === "checkbox" || has("list")) path.push(position++);
      insert(tree, path, has("literal") ? literal(text) : { json: JSON.stringify(text) }, has("fallback"));
    }
  }
  if (file && sends === "parts") parts.append(parts.has("architecture") ? "weights" : "file", file);
  if (file && form.hasAttribute("data-named-after-file")) url.searchParams.set("filename", file.name);
  const body = { json: written(tree), file, parts }[sends];
  return { method: setting(form, "method"), url, body, accept: setting(form, "accept") };
}

const quoted = (word) => `'${word.replaceAll("'", "'\\''")}'`;

export function commandOf(form) {
  const { method, url, body, accept } = requestOf(form);
  const filename = files.get(form)?.name ?? "FILE";
  const words = ["curl", quoted(url.href)];
  if (document.body.hasAttribute("data-keyed")) words.push('-H "Authorization: Bearer $API_KEY"');
  if (accept) words.push("-H", quoted(`Accept: ${accept}`));
  if (method !== "POST" || setting(form, "sends") === "query") words.push("-X", method);
  if (typeof body === "string") words.push("-d", quoted(body));
  else if (body instanceof FormData) {
    for (const [name, part] of body) {
      if (part instanceof File) words.push("-F", quoted(`${name}=@${JSON.stringify(part.name)}`));
      else words.push("--form-string", quoted(`${name}=${part}`));
    }
    if (!files.has(form)) words.push("-F", "file=@FILE");
  } else if (setting(form, "sends") === "file") words.push("--data-binary", quoted(`@${filename}`));
  return words.join(" ");
}

export class NoAnswer extends Error {}

// It holds the API's error.
export class Refusal extends Error {
  constructor(error) {
    super(error.message);
    this.error = error;
  }
}

// XMLHttpRequest, because fetch cannot report an upload's progress.
export async function send({ method, url, body, accept, idempotencyKey }, onProgress) {
  const request = Object.assign(new XMLHttpRequest(), { responseType: "blob" });
  await new Promise((resolve, reject) => {
    request.open(method, url);
    if (accept) request.setRequestHeader("Accept", accept);
    if (idempotencyKey) request.setRequestHeader("Idempotency-Key", idempotencyKey);
    if (onProgress) request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onerror = () => reject(new NoAnswer());
    request.onload = resolve;
    request.send(body);
  });
  const isJson = request.getResponseHeader("Content-Type") === "application/json";
  const json = isJson ? JSON.parse(await request.response.text()) : null;
  if (request.status < 400) return { json, request };
  if (json) throw new Refusal(json.error);
  // Only a proxy refuses in anything but JSON.
  if (request.status >= 500) throw new NoAnswer();
  throw new Refusal({ message: `A proxy refused the request with status ${request.status}.`, details: [] });
}
