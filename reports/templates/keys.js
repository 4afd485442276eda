// @ts-check
/// <reference lib="dom" />
/// <reference lib="dom.iterable" />
// Keys, the theme, and refreshing a live page. Every page reads without it.

const REFRESH_MS = 3000;
const root = document.documentElement;

/** @type {(selector: string) => HTMLElement[]} */
const all = (selector) => /** @type {HTMLElement[]} */ ([...document.querySelectorAll(selector)]);

/** @returns {void} */
function switchTheme() {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? usual) === "dark" ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/** @type {(by: number) => void} */
function move(by) {
  const stops = all("[data-stop]");
  const here = document.activeElement?.closest("[data-stop]");
  const next = here
    ? stops[stops.indexOf(/** @type {HTMLElement} */ (here)) + by]
    : stops.find((stop) => stop.getBoundingClientRect().bottom > 0);
  next?.focus({ preventScroll: true });
  next?.scrollIntoView({ block: "nearest" });
}

/** @type {Record<string, () => unknown>} */
const actions = {
  j: () => move(1),
  k: () => move(-1),
  t: switchTheme,
  "/": () => all("main input")[0]?.focus(),
};

addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (target.matches("input, select")) {
    if (event.key === "Escape") target.blur();
  } else if (event.key === "Enter" && target.matches("li[data-stop]")) {
    target.querySelectorAll("details").forEach((fold) => (fold.open = !fold.open));
  } else if (event.key === "Enter" && target.matches("tr[data-stop]")) {
    target.querySelector("a[href]")?.dispatchEvent(new MouseEvent("click"));
  } else if (Object.hasOwn(actions, event.key)) {
    event.preventDefault();
    actions[event.key]();
  } else if (/^\d$/.test(event.key)) {
    all("nav a")[(Number(event.key) + 9) % 10]?.click();
  }
});

addEventListener("DOMContentLoaded", () => {
  all("#theme")[0].addEventListener("click", switchTheme);
  // A search that has found nothing yet goes on by itself.
  all("a[data-follows]").forEach((link) => location.replace(link.getAttribute("href") ?? ""));
  if (!("refreshes" in document.body.dataset)) return;
  setInterval(() => {
    const isBusy = document.activeElement?.matches("input, select") || !getSelection()?.isCollapsed;
    if (!isBusy && !document.hidden) location.reload();
  }, REFRESH_MS);
});

const chosen = localStorage.getItem("theme");
if (chosen) root.dataset.theme = chosen;
