// Pages are whole without this. It keeps them fresh, and fetches a model call when it is opened.

const PAUSE = 1000, STILL_PAUSE = 3000;
const READERS_OWN = ["open", "value", "checked", "selected"];

const main = document.querySelector("main");
const [status, button, alert] = ["output", "button", "[role=alert]"].map(what => document.querySelector(`header ${what}`));
let paused = false, pressed = false, trouble = "";

async function load(url) {
  const response = await fetch(url, {signal: AbortSignal.timeout(60000)});
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  return {page, trouble: response.ok ? "" : page.getElementById("error")?.textContent ?? `The answer was ${response.status}`};
}

// Without the user name and password, with which fetch refuses an address.
function address(link) {
  return location.origin + link.pathname + link.search;
}

function tell() {
  const live = main.hasAttribute("data-live"), error = main.querySelector("#error")?.textContent;
  status.textContent = !live ? "" : paused ? "paused" : trouble || error ? "trying again" : "● live";
  button.hidden = !live;
  button.textContent = paused ? "Go on" : "Pause";
  alert.hidden = !trouble || trouble === error;
  alert.textContent = `${trouble}. What you see may be out of date.`;
  main.classList.toggle("stale", live && !alert.hidden);
}

function update(page) {
  document.title = page.title;
  Idiomorph.morph(main, page.querySelector("main"), {
    callbacks: {
      beforeAttributeUpdated: name => !READERS_OWN.includes(name),
      beforeNodeMorphed: (old, fresh) => !(old.matches?.("[data-calls]") && old.id === fresh.id),
      beforeNodeRemoved: old => !old.matches?.("tr:has(input:checked)"),
    },
  });
}

async function follow() {
  for (let took = 0; tell(), main.hasAttribute("data-live");) {
    // A running episode opens at its newest steps. From then on the reader stays with those.
    if (main.dataset.live) history.replaceState(null, "", main.dataset.live + location.hash);
    await new Promise(resume => setTimeout(resume, Math.max(PAUSE, 4 * Math.min(took, 2500))));
    if (document.hidden || paused) continue;
    const began = performance.now();
    const fresh = await load(address(location)).catch(() => ({trouble: "The console does not answer"}));
    took = performance.now() - began;
    trouble = fresh.trouble;
    // Between a press and its release, whatever moves loses the click.
    if (paused || pressed) continue;
    // An error takes the place of another error, and never of what the reader was looking at.
    if (!trouble || (main.querySelector("#error") && fresh.page?.getElementById("error"))) update(fresh.page);
    else updateBanner(fresh.page);
  }
}

function updateBanner(page) {
  const fresh = page?.getElementById("trouble"), banner = document.getElementById("trouble");
  if (fresh) Idiomorph.morph(banner, [...fresh.childNodes], {morphStyle: "innerHTML"});
}

// A page that does not refresh itself still says what holds its runs up.
async function followBanner() {
  for (;;) {
    await new Promise(resume => setTimeout(resume, STILL_PAUSE));
    if (document.hidden) continue;
    const source = new URL(document.getElementById("trouble").dataset.from, location);
    const fresh = await load(address(source)).catch(() => ({trouble: "The console does not answer"}));
    trouble = fresh.trouble;
    // Its links are relative to where it was fetched from.
    for (const link of fresh.page?.querySelectorAll("#trouble a") ?? []) link.href = address(new URL(link.getAttribute("href"), source));
    if (!pressed) updateBanner(fresh.page);
    tell();
  }
}

button.addEventListener("click", () => {
  paused = !paused;
  tell();
});

for (const type of ["pointerdown", "pointerup", "pointercancel", "pointermove"]) {
  document.addEventListener(type, event => pressed = event.buttons > 0, true);
}

document.addEventListener("toggle", async ({target}) => {
  const link = target.open && target.matches("[data-calls]") && target.querySelector(":scope > a");
  const calls = link && (await load(address(link)).catch(() => null))?.page.querySelector(".calls");
  if (calls) link.replaceWith(calls);
}, true);

// The runs that are ticked come along to the next page of the list.
document.addEventListener("click", ({target}) => {
  const form = target.matches("a[rel]") && target.closest("form");
  if (!form) return;
  const query = new URLSearchParams(target.search);
  query.delete("run");
  for (const run of new FormData(form).getAll("run")) query.append("run", run);
  target.search = query;
});

follow().then(followBanner);
