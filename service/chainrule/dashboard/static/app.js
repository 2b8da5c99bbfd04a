// Pages are rendered on the server. Their forms call the same API that curl does.

import { setting } from "./dom.js";
import { applyFix, chooseFile, noteChange, showCommand, submit } from "./forms.js";
import { follow, refresh } from "./live.js";

const COPIED_MILLISECONDS = 1500;

const apiForms = () => document.querySelectorAll("form[data-url]");
const isApiForm = (form) => form?.hasAttribute("data-url");

async function copy(button) {
  const command = button.closest(".command").querySelector("pre");
  getSelection().selectAllChildren(command);
  // Browsers offer the clipboard only on HTTPS and loopback. Elsewhere the text stays selected.
  if (!navigator.clipboard) return;
  await navigator.clipboard.writeText(command.textContent);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), COPIED_MILLISECONDS);
}

function suggest(button) {
  button.closest(".field").querySelector("input").value = button.value;
  noteChange(button.form);
}

document.addEventListener("submit", (event) => {
  if (!isApiForm(event.target)) return;
  event.preventDefault();
  submit(event.target);
});
document.addEventListener("input", ({ target }) => {
  if (isApiForm(target.form) && !target.matches(".drop input")) noteChange(target.form);
});
document.addEventListener("change", ({ target }) => {
  if (target.matches(".drop input")) chooseFile(target);
});
document.addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("[data-suggestion]")) suggest(target);
  if (target.matches("[data-fix]")) applyFix(target.form, JSON.parse(setting(target, "fix")));
  if (target.closest("#problem")) document.querySelector("#problem").replaceChildren();
});
document.addEventListener("refreshed", () => apiForms().forEach(showCommand));

// After Back, the browser puts back what was typed just after this event, and fires no other.
addEventListener("pageshow", ({ persisted }) => {
  sessionStorage.setItem(location.pathname, location.href);
  for (const bar of document.querySelectorAll("output > progress")) bar.remove();
  setTimeout(() => apiForms().forEach(noteChange));
  if (persisted) refresh();
});
apiForms().forEach(showCommand);
follow();
