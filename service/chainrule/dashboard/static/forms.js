// Sending a form, and showing a refusal with its fixes as buttons.

import { ANSWERS } from "./answers.js";
import { make, notice, setting } from "./dom.js";
import { refresh } from "./live.js";
import { commandOf, fieldsOf, files, NoAnswer, Refusal, requestOf, send } from "./requests.js";

// For each form: a token for what it holds now, and its values from before any fix was applied.
const tokens = new WeakMap();
const valuesBeforeFixes = new WeakMap();

const outputOf = (form) => form.querySelector("output") ?? document.querySelector("#problem");
const newToken = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

export function showCommand(form) {
  const command = form.querySelector("[data-command]");
  if (command) command.textContent = commandOf(form);
}

// An answer belongs to the values that it was given for.
export function noteChange(form) {
  tokens.set(form, newToken());
  form.removeAttribute("aria-busy");
  form.querySelector("output.answers")?.replaceChildren();
  showCommand(form);
}

export function chooseFile(input) {
  const [form, [file]] = [input.form, input.files];
  if (!file) return;
  // Fixes for one file, such as leaving out its last row, would harm another.
  if (files.has(form)) for (const [field, value] of valuesBeforeFixes.get(form) ?? []) field.value = value;
  valuesBeforeFixes.delete(form);
  files.set(form, file);
  input.value = "";
  form.querySelector("[data-filename]").textContent = file.name;
  noteChange(form);
  form.requestSubmit();
}

export async function submit(form) {
  if (form.hasAttribute("aria-busy")) return;
  const picker = form.querySelector(".drop input");
  if (picker && !files.has(form)) return picker.click();
  const question = setting(form, "confirm");
  if (question && !confirm(question)) return;

  if (!tokens.has(form)) tokens.set(form, newToken());
  const [token, output, bar] = [tokens.get(form), outputOf(form), make("progress", {})];
  const isCurrent = () => tokens.get(form) === token;
  const isSubmittingJob = form.hasAttribute("data-submits-job");
  output.replaceChildren(...(form.contains(output) ? [bar] : []));
  for (const field of fieldsOf(form)) field.removeAttribute("aria-invalid");
  form.setAttribute("aria-busy", "true");
  try {
    const request = { ...requestOf(form), idempotencyKey: isSubmittingJob && token };
    const reply = await send(request, picker && ((share) => (bar.value = share)));
    // The form stays busy while the next page loads, so that a second click does nothing.
    if (setting(form, "then")) return leave(form, reply.json);
    const describe = ANSWERS[setting(form, "shows")];
    const shown = describe ? await describe(reply, form) : [];
    if (isCurrent() || !describe) output.replaceChildren(...shown);
    if (!describe) await refresh();
  } catch (failure) {
    bar.remove();
    if (failure instanceof NoAnswer) {
      output.replaceChildren(notice("bad unanswered", "That got no answer, so it may not have been done. Try it again."));
      refresh();
    } else if (!(failure instanceof Refusal)) throw failure;
    else if (isCurrent()) output.replaceChildren(describeRefusal(form, failure.error));
  }
  if (isCurrent()) form.removeAttribute("aria-busy");
}

function leave(form, reply) {
  const address = setting(form, "then").replace(/\{(\w+)\}/g, (_, key) => encodeURIComponent(reply[key]));
  if (setting(form, "method") !== "DELETE") return location.assign(address);
  // Back to the list as it was left, and out of the history, since this page is gone.
  location.replace(sessionStorage.getItem(address) ?? address);
}

function describeRefusal(form, { message, cause, fixes = [], details: [detail = {}] }) {
  const fields = fieldsOf(form);
  const field = fields.find((each) => each.name === detail.field && each.type !== "hidden");
  let text = cause ?? message;
  if (field && !fixes.length) {
    reveal(field);
    field.setAttribute("aria-invalid", "true");
    const label = field.closest("fieldset, label")?.querySelector("legend, span")?.textContent;
    text = `${label ?? field.ariaLabel}: ${cause ?? detail.message}`;
  }
  const choices = fixes
    .filter(({ options }) => Object.keys(options).every((name) => fields.some((each) => each.name === name)))
    .map(({ label, options }) => make("button", { type: "button", onclick: () => applyFix(form, options) }, label));
  for (const kind of ["job", "sweep"]) {
    if (detail[kind]) choices.push(make("a", { className: "button", href: `/${kind}s/${detail[kind]}` }, `Open the ${kind}`));
  }
  return notice("bad", text, choices.length && make("div", { className: "row" }, ...choices));
}

function reveal(field) {
  for (let fold = field.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
}

// Fills in the form and sends it again. A null value is left for the user to type.
export function applyFix(form, options) {
  if (!valuesBeforeFixes.has(form)) valuesBeforeFixes.set(form, fieldsOf(form).map((field) => [field, field.value]));
  for (const [name, value] of Object.entries(options)) {
    const fields = fieldsOf(form).filter((field) => field.name === name && field.type !== "hidden");
    reveal(fields[0]);
    if (value === null) return fields[0].focus();
    fillIn(fields, value);
  }
  noteChange(form);
  form.requestSubmit();
}

function fillIn(fields, value) {
  const [first] = fields;
  if (Array.isArray(value)) for (const box of fields) box.checked = value.includes(box.value);
  else if (first.hasAttribute("data-lines")) first.value = `${first.value}\n${value}`.replace(/^\n/, "");
  else {
    // Each column has a list of its own for its type.
    const offering = fields.find((field) => [...(field.options ?? [])].some((each) => each.value === value));
    (offering ?? first).value = value;
  }
}
