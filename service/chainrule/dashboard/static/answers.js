// The API's replies as elements: a prediction, a comparison, or a file of predictions.

import { make, notice, setting } from "./dom.js";
import { files, Refusal, send } from "./requests.js";

const MOST_CLASSES = 6;
const MOST_COLUMNS = 12;
// Of the largest contribution. Smaller ones are added up.
const SMALLEST_SHARE = 0.01;
const PHOTO_SIDE = 320;

const faint = (text) => make("p", { className: "faint small" }, text);
const heading = (text) => make("h3", {}, text);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The whole part is never rounded.
function number(value, digits = 6) {
  const rounding = { maximumSignificantDigits: digits, maximumFractionDigits: 0, roundingPriority: "morePrecision" };
  return value.toLocaleString("en", rounding);
}

// Nothing is certain, so nothing is rounded to 0% or 100%.
function percent(share) {
  if (share > 0.9995) return "over 99.9%";
  return share < 0.0005 ? "under 0.1%" : `${(100 * share).toFixed(1)}%`;
}

// Each row has a label, a length from -1 to 1, and a figure.
function bars(rows) {
  const cells = rows.flatMap(([label, length, figure]) => [
    make("span", {}, String(label)),
    make("progress", { value: Math.abs(length) || 0, className: length < 0 ? "lowers" : "" }),
    make("span", { className: "number" }, figure),
  ]);
  return make("div", { className: "bars" }, ...cells);
}

async function prediction({ json: reply }, form) {
  const target = setting(form, "target");
  return [
    ...(files.has(form) ? [await photo(files.get(form))] : []),
    faint(`Predicted ${target || (reply.classes ? "class" : "value")}`),
    ...(reply.classes ? classAnswer(reply, form) : numberAnswer(reply.predictions[0])),
    ...reply.warnings.map((warning) => notice("warn", warning.message)),
    ...(reply.explanations ? explanation(reply.explanations[0], form) : []),
  ];
}

// On a canvas, because the page's security policy allows no image from elsewhere.
async function photo(file) {
  const picture = await createImageBitmap(file).catch(() => null);
  if (!picture) return faint(`The first photo in ${file.name}`);
  const scale = Math.min(1, PHOTO_SIDE / Math.max(picture.width, picture.height));
  const size = { width: Math.ceil(picture.width * scale), height: Math.ceil(picture.height * scale) };
  const canvas = make("canvas", { ...size, role: "img", ariaLabel: file.name });
  canvas.getContext("2d").drawImage(picture, 0, 0, size.width, size.height);
  return canvas;
}

function classAnswer({ classes: [answer], class_names: names, probabilities: [chances] }, form) {
  const ranked = chances.map((chance, index) => [names[index], chance, percent(chance)]).sort((a, b) => b[1] - a[1]);
  const shown = [make("p", { className: "answer" }, String(answer)), bars(ranked.slice(0, MOST_CLASSES))];
  if (ranked[MOST_CLASSES]) shown.push(faint(`The likeliest ${MOST_CLASSES} of ${names.length} classes.`));
  if (ranked[0][0] !== answer) shown.push(faint(setting(form, "decision")));
  return shown;
}

function numberAnswer(outputs) {
  const listed = (values) => [values].flat(Infinity).map((value) => number(value));
  if (outputs.constructor === Object) {
    return [make("pre", {}, Object.entries(outputs).map(([name, values]) => `${name}: ${listed(values).join("  ")}`).join("\n"))];
  }
  const numbers = listed(outputs);
  return [numbers[1] ? make("pre", {}, numbers.join("  ")) : make("p", { className: "answer" }, numbers[0])];
}

function explanation({ base, contributions, class: label, words = {} }, form) {
  const isClass = label !== undefined;
  const size = (change) => (isClass ? `${Math.abs(100 * change).toFixed(1)} points` : number(Math.abs(change), 3));
  const changes = (pairs) => {
    const ranked = pairs.toSorted((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
    const telling = ranked.filter(([, change]) => Math.abs(change) >= SMALLEST_SHARE * Math.abs(ranked[0][1]));
    const rest = ranked.splice(Math.min(MOST_COLUMNS, telling.length));
    if (rest.length) ranked.push([counted(rest.length, "other"), rest.reduce((sum, [, change]) => sum + change, 0)]);
    const largest = Math.max(...ranked.map(([, change]) => Math.abs(change)));
    return bars(ranked.map(([name, change]) => [name, change / largest, `${change < 0 ? "−" : "+"}${size(change)}`]));
  };
  const start = isClass ? `An average row has a chance of ${percent(base)} for ${label}.` : `An average row gets ${number(base, 4)}.`;
  return [
    heading("Why"),
    faint(`${start} These raised or lowered that:`),
    changes(Object.entries(contributions).map(([name, change]) => [form.querySelector("[name=x]") ? `x[${name}]` : name, change])),
    ...Object.entries(words).filter(([, found]) => found.length).flatMap(([column, found]) => [
      heading(`Words in ${column} that mattered most`),
      changes(found.map(({ word, contribution }) => [word, contribution])),
    ]),
  ];
}

// A large dataset is scored by a job.
async function resultOf({ json, request }) {
  if (request.status !== 202) return json;
  let job = json;
  while (!job.finished_at) job = (await send({ method: "GET", url: `/api/v1/jobs/${job.id}?wait=30` })).json;
  if (job.status === "succeeded") return job.result;
  throw new Refusal(job.error ?? { message: "The job was cancelled.", details: [{ job: job.id }] });
}

async function comparison(reply, form) {
  const { model, metric, rows, versions } = await resultOf(reply);
  const names = JSON.parse(setting(form, "metric-names"));
  const metrics = [...new Set(["accuracy", "mae", metric])].filter((name) => name in versions[0].metrics);
  const isClearlyBehind = ({ interval }) => interval !== null && interval[0] * interval[1] > 0;
  const isFlattered = versions.some((each) => each.trained_rows);
  const mayLeak = ({ version }) => JSON.parse(setting(form, "leaking")).includes(version);
  const standing = (entry, place) => {
    if (mayLeak(entry)) return "May leak";
    if (entry.trained_rows) return `Trained on ${entry.trained_rows.toLocaleString("en")} of these rows`;
    if (isFlattered || !versions[1]) return "Has not trained on these rows";
    return place === 0 ? "Best" : isClearlyBehind(entry) ? "Clearly behind" : "Could be as good";
  };
  const row = (tag, ...cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  const lines = versions.map((entry, place) => row(
    "td",
    make("a", { href: `/models/${encodeURIComponent(model)}/versions/${entry.version}` }, `Version ${entry.version}`),
    ...metrics.map((name) => (name === "accuracy" ? `${number(100 * entry.metrics[name], 4)}%` : number(entry.metrics[name], 4))),
    standing(entry, place),
  ));
  const head = make("thead", {}, row("th", "Version", ...metrics.map((name) => names[name] ?? name), "Standing"));
  const table = make("div", { className: "scroll" }, make("table", {}, head, make("tbody", {}, ...lines)));
  if (isFlattered) {
    return [notice("warn", "A version scores too well on rows that it trained on, so these scores do not show how it does on new data."), table];
  }
  if (mayLeak(versions[0])) {
    const cause = `Version ${versions[0].version} uses a column that gives the answer away, so its scores may be too good to be true.`;
    return [notice("warn", cause), table];
  }
  const basis = metric === "log_loss" && versions[1] ? [faint("That goes by log loss, which judges a version's chances and does not depend on its threshold.")] : [];
  const doubt = versions.slice(1).every(isClearlyBehind) ? "" : ", though its lead could be luck";
  const verdict = versions[1]
    ? `On the same ${counted(rows, "row")}, which none of them has used, version ${versions[0].version} is best${doubt}.`
    : `These are its scores on ${counted(rows, "row")} that it has not used.`;
  return [make("p", { className: "verdict" }, verdict), ...basis, table];
}

async function download(reply, form) {
  const job = reply.request.status === 202 && (await resultOf(reply));
  const { request } = job ? await send({ method: "GET", url: job.download }) : reply;
  const link = make("a", { className: "button", href: URL.createObjectURL(request.response), download: setting(form, "save-as") });
  link.append(`Save ${link.download} again`);
  link.click();
  const warnings = JSON.parse(request.getResponseHeader("X-Warnings")) ?? [];
  const notices = warnings.map(({ message, count, row }) => {
    const place = row === undefined ? "" : `Row ${row + 1}${count > 1 ? ` and ${counted(count - 1, "other")}` : ""}: `;
    return notice("warn", place + message);
  });
  return [make("div", {}, link), ...notices];
}

export const ANSWERS = { prediction, comparison, download };
