// Pages are whole without this. It keeps them fresh, and fetches a model call when it is opened.

const PAUSE = 1000;

async function load(url) {
  const response = await fetch(url, {signal: AbortSignal.timeout(60000)});
  if (!response.ok) throw new Error(response.statusText);
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

// Not under someone's hands.
function isInUse(main) {
  return !getSelection().isCollapsed || main.querySelector("input:focus, select:focus, input:checked");
}

async function follow() {
  const status = document.querySelector("header output");
  let main = document.querySelector("main"), shown = main.innerHTML, took = 0;
  while (main.hasAttribute("data-live")) {
    await new Promise(resume => setTimeout(resume, Math.max(PAUSE, 4 * Math.min(took, 2500))));
    if (document.hidden) continue;
    const began = performance.now();
    try {
      const fresh = (await load(location.origin + location.pathname + location.search)).querySelector("main");
      status.textContent = "● live";
      if (fresh.innerHTML !== shown && !isInUse(main)) {
        shown = fresh.innerHTML;
        for (const open of main.querySelectorAll("details[open][id]")) fresh.ownerDocument.getElementById(open.id)?.replaceWith(open);
        main.replaceWith(fresh);
        main = fresh;
      }
    } catch {
      status.textContent = "no answer; trying again";
    }
    took = performance.now() - began;
  }
  status.textContent = "";
}

document.addEventListener("toggle", async ({target}) => {
  const link = target.open && target.querySelector("a.fetched");
  if (link) link.replaceWith((await load(location.origin + link.pathname)).getElementById("calls"));
}, true);

follow();
