// Pages are rendered on the server. This keeps them live, and sends their forms to the same API
// that curl uses. Users' text only ever enters the page through textContent.

const REFRESH_MILLISECONDS = 1000;
const MOST_CLASSES_SHOWN = 6;

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const notice = (tone, message) => make("p", { className: `notice ${tone}` }, message);

// XMLHttpRequest, because fetch cannot report an upload's progress.
function send(method, url, body, progressBar) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "json";
    if (progressBar) request.upload.onprogress = (sent) => (progressBar.value = sent.loaded / sent.total);
    request.onerror = () => reject(new Error("The service did not answer. Is it still running?"));
    request.onload = () => {
      if (request.status < 400) resolve(request.response);
      else reject(new Error(request.response?.error?.message ?? `The reply was ${request.status}.`));
    };
    request.send(body);
  });
}

// Live pages

async function refresh() {
  const reply = await fetch(location.href);
  if (reply.redirected || reply.status === 404) return location.reload();
  if (!reply.ok) return;
  const fresh = new DOMParser().parseFromString(await reply.text(), "text/html");
  for (const region of document.querySelectorAll("[data-region]")) {
    const replacement = fresh.querySelector(`[data-region="${region.dataset.region}"]`);
    if (replacement && !replacement.isEqualNode(region)) region.replaceWith(replacement);
  }
  document.body.toggleAttribute("data-live", fresh.body.hasAttribute("data-live"));
}

async function follow() {
  while (document.body.hasAttribute("data-live")) {
    await new Promise((resolve) => setTimeout(resolve, REFRESH_MILLISECONDS));
    // A service that is restarting answers again soon.
    if (!document.hidden) await refresh().catch(() => {});
  }
}

// Forms: each kind says what it sends, and what it does with the reply.

// A field named "dataset" hides its form's own dataset property.
const setting = (form, name) => form.getAttribute(`data-${name}`);

function filledIn(form) {
  const fields = [...form.elements].filter((field) => field.name && field.value !== "");
  return Object.fromEntries(fields.map((field) => [field.name, valueOf(field)]));
}

function valueOf(field) {
  if (field.value === "") return null;
  if (field.multiple) return [...field.selectedOptions].map((option) => option.value);
  if (field.type === "number") return field.valueAsNumber;
  return "json" in field.dataset ? JSON.parse(field.value) : field.value;
}

const FORMS = {
  upload: {
    request(form) {
      const [file] = form.querySelector("[type=file]").files;
      const name = file.name.replace(/(\.(csv|tsv|txt|xlsx|parquet|jsonl?|npz|h5|gz))+$/i, "");
      const query = new URLSearchParams({ name: name.replace(/[/:]/g, "-"), ...filledIn(form) });
      return ["POST", `${setting(form, "url")}?${query}`, file];
    },
    done: (form, dataset) => location.assign(setting(form, "then") + dataset.id),
  },
  train: {
    request: (form) => ["POST", setting(form, "url"), JSON.stringify(filledIn(form))],
    done: (form, job) => location.assign(setting(form, "then") + job.id),
  },
  predict: {
    request(form) {
      const cells = [...form.querySelectorAll("[data-column]")];
      const instance = cells.length
        ? Object.fromEntries(cells.map((cell) => [cell.dataset.column, valueOf(cell)]))
        : valueOf(form.querySelector("textarea"));
      return ["POST", setting(form, "url"), JSON.stringify({ instances: [instance] })];
    },
    done: (form, reply) => form.querySelector("output").replaceChildren(...describePrediction(reply)),
  },
  alias: {
    request(form) {
      const { alias, version } = filledIn(form);
      return ["PUT", setting(form, "url") + encodeURIComponent(alias), JSON.stringify({ version })];
    },
    done: () => location.reload(),
  },
};

function describePrediction({ predictions: [outputs], classes, class_names: names, probabilities, warnings }) {
  const notices = warnings.map((warning) => notice("warn", warning.message));
  const rounded = (values) => [values].flat(Infinity).map((value) => +value?.toPrecision(6));
  if (outputs.constructor === Object) {
    const lines = Object.entries(outputs).map(([name, values]) => `${name}: ${rounded(values).join(", ")}`);
    return [make("pre", {}, lines.join("\n")), ...notices];
  }
  if (!classes) {
    const numbers = rounded(outputs);
    const shown = numbers.length > 4 ? make("pre", {}) : make("p", { className: "answer" });
    shown.append(numbers.join(", "));
    return [shown, ...notices];
  }
  const ranked = probabilities[0].map((score, index) => [score, names[index]]).sort((a, b) => b[0] - a[0]);
  const bars = ranked.slice(0, MOST_CLASSES_SHOWN).flatMap(([score, name]) => [
    make("span", {}, String(name)),
    make("progress", { value: score }),
    make("span", {}, `${(100 * score).toFixed(1)}%`),
  ]);
  const answer = make("p", { className: "answer" }, String(classes[0]));
  return [answer, make("div", { className: "bars" }, ...bars), ...notices];
}

async function submit(form) {
  const kind = FORMS[setting(form, "form")];
  const [button, output] = ["button", "output"].map((tag) => form.querySelector(tag));
  const progressBar = make("progress", { value: 0 });
  output.replaceChildren(...(kind === FORMS.upload ? [progressBar] : []));
  button.disabled = true;
  try {
    kind.done(form, await send(...kind.request(form), progressBar));
  } catch (error) {
    output.replaceChildren(notice("bad", error.message));
  } finally {
    button.disabled = false;
  }
}

// A form's curl command follows its fields.
function updateCommand(form) {
  const command = document.querySelector(`[data-command-for="${setting(form, "form")}"]`);
  if (!command) return;
  try {
    const [, , body] = FORMS[setting(form, "form")].request(form);
    command.textContent = `${command.dataset.start} -d '${body.replaceAll("'", "'\\''")}'`;
  } catch {
    // Half-typed JSON keeps the last good command.
  }
}

async function press(button) {
  const { method, url, confirm: question, then } = button.dataset;
  if (question && !confirm(question)) return;
  try {
    await send(method, url);
    then ? location.assign(then) : location.reload();
  } catch (error) {
    Object.assign(document.querySelector("#problem"), { textContent: error.message, hidden: false });
  }
}

async function copy(button) {
  const commands = button.closest(".card").querySelector("pre");
  getSelection().selectAllChildren(commands);
  // Browsers offer the clipboard only on HTTPS and loopback. Elsewhere the text stays selected.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(commands.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

document.addEventListener("submit", (event) => {
  if (!setting(event.target, "form")) return;
  event.preventDefault();
  submit(event.target);
});
document.addEventListener("input", ({ target }) => target.form && updateCommand(target.form));
document.addEventListener("change", ({ target }) => {
  if (target.type === "file" && target.files.length) target.form.requestSubmit();
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("button[data-method]")) press(target);
  if (target.matches("button[data-copy]")) copy(target);
  if (target.id === "problem") target.hidden = true;
});

document.querySelectorAll("form[data-form]").forEach(updateCommand);
follow();
