// Live updates, forms that keep their place, and small comforts. Every page and form works without this file.
"use strict";

const { base, resume } = document.body.dataset;
/** @type {(selector: string, root?: ParentNode) => HTMLElement[]} */
const all = (selector, root = document) => [...root.querySelectorAll(selector)].filter((it) => it instanceof HTMLElement);
/** @type {(response: Response) => Promise<Document>} */
const pageOf = async (response) => new DOMParser().parseFromString(await response.text(), "text/html");
/** @type {(millis: number) => Promise<void>} */
const sleep = (millis) => new Promise((wake) => setTimeout(wake, millis));
const ACTIONS = "main form[method=post] button, main [name=selected], main [name=release]";

// Storage, unlike a cookie, belongs to one port. It remembers the session's path, so that a plain link finds it.
try {
  const known = localStorage.getItem("base");
  if (base) localStorage.setItem("base", base);
  else if (known && location.pathname.startsWith(known)) localStorage.removeItem("base");
  else if (known && resume) location.replace(known + resume);
} catch {
  // Without storage, a plain link leads to the sign-in page.
}

// A one-time link leaves the history at once, and is spent only when a person has the page before them.
const enter = document.getElementById("enter");
if (enter instanceof HTMLFormElement) {
  history.replaceState(null, "", "/sign-in");
  if ("prerendering" in document && document.prerendering) document.addEventListener("prerenderingchange", () => enter.submit());
  else enter.submit();
}

/** @param {ParentNode} root */
function showTimes(root) {
  const today = new Date();
  for (const time of /** @type {HTMLTimeElement[]} */ (all("time[datetime]:not([title])", root))) {
    const moment = new Date(time.dateTime);
    /** @type {Intl.DateTimeFormatOptions} */
    const parts = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
    if (moment.toDateString() !== today.toDateString()) Object.assign(parts, { month: "short", day: "numeric" });
    if (moment.getFullYear() !== today.getFullYear()) parts.year = "numeric";
    if (!("short" in time.dataset)) parts.second = "2-digit";
    time.title = time.dateTime;
    time.textContent = moment.toLocaleString([], parts);
  }
  // Counted from the server's figure, since this device's clock may be wrong.
  for (const clock of all("[data-left]", root)) {
    clock.dataset.ends ??= String(Date.now() + 1000 * Number(clock.dataset.left));
    const left = Math.max(0, Math.round((Number(clock.dataset.ends) - Date.now()) / 1000));
    const [hours, minutes] = [Math.floor(left / 3600), Math.floor(left / 60) % 60];
    clock.textContent = hours ? `${hours}h ${minutes}m` : `${minutes}m ${String(left % 60).padStart(2, "0")}s`;
    clock.classList.toggle("urgent", left < 60);
  }
}

// Makes `old` like `fresh` and keeps its nodes, and with them focus, typed text, ticks and open details. Whatever
// can be acted on has an id, so one thing's button never becomes another's.
/** @param {Node} old @param {Node} fresh */
function morph(old, fresh) {
  if (!(old instanceof Element && fresh instanceof Element)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const { name } of [...old.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  /** @type {(node: Node) => string} */
  const key = (node) => (node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName);
  const unused = [...old.childNodes].filter((child) => !(child instanceof HTMLElement && "refusal" in child.dataset));
  const pairs = [...fresh.childNodes].map((wanted) => {
    const at = unused.findIndex((child) => key(child) === key(wanted));
    return { wanted, kept: at < 0 ? undefined : unused.splice(at, 1)[0] };
  });
  unused.forEach((child) => child.remove());
  // Moving an element would take its focus, so only text moves when it is out of place.
  let next = old.firstChild;
  for (const { wanted, kept } of pairs) {
    if (kept) morph(kept, wanted);
    if (kept instanceof Element && next && (next === kept || next.compareDocumentPosition(kept) & Node.DOCUMENT_POSITION_FOLLOWING)) next = kept.nextSibling;
    else if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? wanted, next);
  }
}

// A button that has just come under a finger must not take a tap that was meant for another.
/** @param {Document} page */
function show(page) {
  /** @type {(button: HTMLElement) => number} */
  const top = (button) => Math.round(button.getBoundingClientRect().top);
  const before = new Map(all(ACTIONS).map((button) => [button, top(button)]));
  showTimes(page);
  document.title = page.title;
  page.getElementById("main")?.classList.remove("settling");
  for (const id of ["waiting", "frozen", "main"]) {
    const [old, fresh] = [document.getElementById(id), page.getElementById(id)];
    if (old && fresh) morph(old, fresh);
  }
  const still = { opacity: 0.45, pointerEvents: "none" };
  for (const button of all(ACTIONS)) if (before.get(button) !== top(button)) button.animate([still, still], 800);
}

/** Counts the forms sent and answered, so that it is odd while one is out. */
let sendings = 0;

// The answer is shown in place: the new page if the action worked, and else the cause, beside the form.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.method === "post" && form.closest("#main")) || "leaves" in form.dataset) return;
  event.preventDefault();
  if (sendings % 2) return;
  sendings++;
  all("[data-refusal]").forEach((old) => old.remove());
  form.ariaBusy = "true";
  const fields = [...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]);
  let cause = "No answer came, so this may or may not have been done. It is safe to send again.";
  try {
    const response = await fetch(form.action, { method: "POST", body: new URLSearchParams(fields), signal: AbortSignal.timeout(60000) });
    const page = await pageOf(response);
    if (response.redirected) history.replaceState(null, "", response.url);
    if (response.redirected && !response.ok) return location.reload();
    cause = response.ok ? "" : (page.querySelector("[role=alert]")?.textContent ?? page.body.textContent ?? "");
    if (response.ok) {
      form.reset();
      form.closest("details:not(#backlog)")?.removeAttribute("open");
      show(page);
      document.querySelector(".secret")?.scrollIntoView({ block: "center" });
    }
  } catch {
    // `cause` says so.
  } finally {
    form.ariaBusy = null;
    sendings++;
  }
  if (!cause) return;
  const refusal = Object.assign(document.createElement("p"), { className: "notice bad", role: "alert", textContent: cause });
  refusal.dataset.refusal = "";
  form.append(refusal);
});

document.addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest("button");
  if (!button) return;
  // The second click of a double click may land on whatever took the first one's place.
  if (event.detail > 1 && button.matches(ACTIONS)) event.preventDefault();
  if (button.id === "live") document.body.classList.toggle("paused");
  if ("selectAll" in button.dataset) for (const box of all("[name=selected]")) Object.assign(box, { checked: true });
  const secret = "copy" in button.dataset && document.querySelector(".secret");
  if (!secret) return;
  // Without HTTPS there is no clipboard, and the selection is left to copy.
  getSelection()?.selectAllChildren(secret);
  navigator.clipboard?.writeText(secret.textContent ?? "").then(() => (button.textContent = "Copied"));
});

/** Until then someone is reaching for a button or a link, which must not move. */
let aiming = 0;
for (const kind of ["pointermove", "pointerdown"]) {
  document.addEventListener(kind, (event) => {
    if (event.target instanceof Element && event.target.closest("main :is(button, a, summary)")) aiming = Date.now() + 1500;
  });
}

async function follow() {
  for (let live; (live = document.getElementById("live")); ) {
    await sleep(live.dataset.live ? 1000 : 2000);
    const [version, sent] = [live.dataset.live, sendings];
    const isPaused = () => document.body.classList.contains("paused");
    if ((document.hidden && !version) || isPaused()) continue;
    /** @type {HeadersInit} */
    const headers = version ? { "if-none-match": `"${version}"` } : {};
    const response = await fetch(location.href, { headers, signal: AbortSignal.timeout(20000) }).catch(() => null);
    document.body.classList.toggle("offline", !response || response.status >= 400);
    // Loading the sign-in page would lose what is being typed.
    if (response?.status === 401 && !document.querySelector("main input:focus, [data-refusal]")) return location.reload();
    const page = response?.status === 200 && (await pageOf(response).catch(() => null));
    while (page && Date.now() < aiming) await sleep(100);
    // A page that was drawn before a form's answer is out of date.
    if (page && sent === sendings && sent % 2 === 0 && !isPaused()) show(page);
  }
}

for (const zone of all("[name=zone]")) Object.assign(zone, { value: Intl.DateTimeFormat().resolvedOptions().timeZone });
showTimes(document);
setInterval(() => showTimes(document), 1000);
follow();
