// Keeps a page true: it follows unfinished work, and says so when the service does not answer.

import { morph } from "./dom.js";

const SHOWN_MILLISECONDS = 1000;
const HIDDEN_MILLISECONDS = 5000;
const PATIENCE_MILLISECONDS = 8000;

const banner = document.querySelector("#outage");
let title = document.title;
let lastHeard = new Date();
let isPressed = false;

function noteOutage() {
  banner.querySelector("time").textContent = lastHeard.toLocaleTimeString();
  banner.hidden = false;
  document.title = `No answer · ${title}`;
}

function noteAnswer() {
  if (!banner.hidden) for (const stale of document.querySelectorAll(".unanswered")) stale.remove();
  lastHeard = new Date();
  banner.hidden = true;
  document.title = title;
}

export async function refresh() {
  const signal = AbortSignal.timeout(PATIENCE_MILLISECONDS);
  let reply, html;
  try {
    reply = await fetch(location.href, { signal, headers: { Accept: "text/html" } });
    html = await reply.text();
  } catch {
    return noteOutage();
  }
  if (reply.status >= 500) return noteOutage();
  const fresh = new DOMParser().parseFromString(html, "text/html");
  title = fresh.title;
  noteAnswer();
  // Nothing may move under a button that is being pressed.
  if (isPressed) return;
  morph(document.querySelector("main"), fresh.querySelector("main"));
  document.dispatchEvent(new Event("refreshed"));
}

export async function follow() {
  document.addEventListener("pointerdown", ({ button }) => (isPressed = button === 0));
  for (const end of ["pointerup", "pointercancel", "pointermove"]) {
    document.addEventListener(end, ({ buttons }) => (isPressed &&= buttons > 0));
  }
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  for (;;) {
    const pause = document.hidden ? HIDDEN_MILLISECONDS : SHOWN_MILLISECONDS;
    await new Promise((resolve) => setTimeout(resolve, pause));
    if (!banner.hidden || document.querySelector("main[data-live]")) await refresh();
  }
}
