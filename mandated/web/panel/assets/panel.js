// Fetches the page with the session's key, keeps its live regions fresh, and sends commands to the API.
// Links are ordinary page loads. A document shows one address for life, so a late answer cannot land on another page.
"use strict";

const REFRESH_MS = 4000;
const SLOW_MS = 3000;
const GIVE_UP_MS = 30000;
const REACTION_MS = 250; // A press that comes sooner after a page appears was meant for the page before.
const $ = (selector, root = document) => root.querySelector(selector);
const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
const address = location.pathname + location.search;
const served = new WeakMap(); // The HTML of each live region as the server sent it.
let freshAt = new Date();
let refreshes = 0;
let pressing = false;

const edited = (root) => $$("textarea, input:not([type=checkbox])", root).some((each) => each.value !== each.defaultValue);
const unsaved = () => $$("textarea").some((each) => each.value !== each.defaultValue);

// Talking to the service

async function ask(url, options = {}) {
  try {
    return await fetch(url, { ...options, headers: { "X-Panel-Key": localStorage.sessionKey ?? "" } });
  } catch {
    throw new Error(options.body ? "no answer came, so this may or may not have been done" : "the service does not answer");
  }
}

async function succeed(url, body) {
  const response = await ask(url, body && { method: "POST", body: JSON.stringify(body) });
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Error(answer.error ?? `the service answered with status ${response.status}`);
}

async function fetchPage(url, signal) {
  const response = await ask(url, { signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!$("#page", page)) throw new Error(`the service answered with status ${response.status}`);
  return { page, status: response.status, movedTo: response.redirected && response.url };
}

// Telling the user

function tell(element, message) {
  element.textContent = message;
  element.classList.toggle("as-typed", !new RegExp(`^${document.body.dataset.ownOpening}`).test(message));
}

function notify(message, kind = "") {
  const toast = Object.assign(document.createElement("p"), { className: kind });
  tell(toast, message);
  $("#toasts").replaceChildren(toast);
  setTimeout(() => toast.remove(), kind ? 12000 : 4000);
}

function markStale(why) {
  const since = $("#page").hidden ? "" : `This page may be out of date, since ${freshAt.toISOString().slice(11, 19)} UTC: `;
  $("#stale").textContent = why ? `${since}${why}.` : "";
  if (!why) freshAt = new Date();
}

// Loading and refreshing

// A browser's own request carries no key, so it always gets the sign-in form. With a key, ask again.
async function load() {
  if ($("#sign-in") && localStorage.sessionKey) {
    $("#page").hidden = true;
    document.title = "mandated";
    const slow = setTimeout(markStale, SLOW_MS, "waiting for the service");
    const { page, movedTo } = await fetchPage(address).finally(() => clearTimeout(slow));
    if (movedTo) return location.replace(movedTo);
    document.title = page.title;
    $("#page").replaceWith($("#page", page));
    markStale(null);
    scrollTo(0, history.state?.top ?? 0);
    ($("[autofocus]") ?? $("main")).focus({ preventScroll: true });
  }
  for (const region of $$("[data-live]")) served.set(region, region.innerHTML);
  setTimeout(() => $$("[data-after-reading]").forEach((each) => (each.disabled = false)), REACTION_MS);
  if (sessionStorage.done) notify(sessionStorage.done);
  sessionStorage.removeItem("done");
  setTimeout(keepFresh, REFRESH_MS);
}

async function keepFresh() {
  if (!document.hidden) await refresh();
  setTimeout(keepFresh, REFRESH_MS);
}

async function refresh() {
  if (!$("[data-live]")) return;
  const mine = ++refreshes, superseded = () => mine !== refreshes;
  const slow = setTimeout(() => superseded() || markStale("the service does not answer"), SLOW_MS);
  try {
    // A page with nothing live may be slow to make, or even ask a forge. It takes the banners from a quick one.
    const url = $("#content [data-live]") ? address : "/why";
    const { page, status } = await fetchPage(url, AbortSignal.timeout(GIVE_UP_MS));
    // A button that is replaced while it is held down gets no click.
    while (pressing && getSelection().isCollapsed) await new Promise((resolve) => setTimeout(resolve, 50));
    if (superseded()) return;
    if (status === 401 && !edited() && !$("dialog[open]")) return location.reload();
    if (status === 401) throw new Error("you are signed out. Sign in on another tab to keep what you typed");
    if (status >= 500) throw new Error(`the service answered with status ${status}`);
    markStale($$("[data-live]").map((region) => update(region, page.getElementById(region.id))).find(Boolean));
  } catch (error) {
    if (!superseded()) markStale(error.message);
  } finally {
    clearTimeout(slow);
  }
}

// Returns why the region is left out of date, if it is.
function update(region, fresh) {
  if (!fresh) return "it has changed. Reload it";
  if (fresh.innerHTML === served.get(region)) return;
  if (!getSelection().isCollapsed && getSelection().containsNode(region, true)) return "updates wait while text is selected";
  if (edited(region)) return "updates wait while you are typing";
  served.set(fresh, fresh.innerHTML);
  const twin = (element) => $(`#${CSS.escape(element.id)}`, fresh) ?? {};
  for (const each of $$("details[id]", region)) twin(each).open = each.open;
  for (const each of $$("[type=checkbox][id]", region)) twin(each).checked = each.checked;
  const focused = region.contains(document.activeElement) && document.activeElement.outerHTML;
  fresh.classList.add("updated");
  region.replaceWith(fresh);
  $$("a, button, summary, input", fresh).find((each) => each.outerHTML === focused)?.focus({ preventScroll: true });
}

// Commands and forms

async function download(url) {
  const response = await succeed(url);
  const name = response.headers.get("content-disposition")?.match(/filename="(.*)"/)[1] ?? url.split("/").pop() + ".json";
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(await response.blob()), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

// Each command gets a dialog of its own, so the late answer to one cannot close the next.
function confirmCommand(button) {
  const { command, question, effect, selection, ...data } = button.dataset;
  const ids = [...new Set($$(`[name="${selection}"]:checked`).map((each) => each.value))];
  if (selection && !ids.length) return notify("Nothing is selected.", "problem");
  const dialog = document.importNode($("#confirm").content.firstElementChild, true);
  const form = $("form", dialog), yes = $("[type=submit]", dialog);
  form.setAttribute("action", command);
  Object.assign(form.dataset, data, selection && { selection, fields: JSON.stringify({ ...JSON.parse(data.fields), ids }) });
  $("h2", dialog).textContent = question;
  $("p", dialog).textContent = selection ? `${ids.join(", ")}. ${effect}` : effect;
  yes.textContent = button.textContent;
  yes.className = button.classList.contains("danger") ? "danger solid" : "primary";
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
}

async function submit(form, button) {
  const action = form.getAttribute("action"), read = () => [...new FormData(form, button)];
  const entries = read(), texts = $$("textarea").map((each) => [each, each.value]);
  if (form.method === "get") {
    const query = new URLSearchParams(entries.filter(([, value]) => value)).toString();
    return location.assign(query ? `${action}?${query}` : action);
  }
  if (action === "/sign-out" && unsaved() && !confirm("Sign out and lose your edits?")) return;
  const response = await succeed(action, { ...JSON.parse(form.dataset.fields ?? "{}"), ...Object.fromEntries(entries) });
  if (form.dataset.into) {
    const html = await response.text();
    // An answer about text that has been edited meanwhile would describe something else.
    if (JSON.stringify(read()) !== JSON.stringify(entries)) return;
    replaceAnswer($(form.dataset.into), html);
    return $(form.dataset.into).firstElementChild.scrollIntoView({ block: "nearest" });
  }
  const result = await response.json(), dialog = form.closest("dialog");
  if (action === "/sign-in") localStorage.sessionKey = result.key;
  if (action === "/sign-out") localStorage.removeItem("sessionKey");
  const said = result.message ?? (result.changed === false && form.dataset.done ? "Nothing changed." : form.dataset.done);
  if (dialog && !(form.dataset.next && dialog.open)) return finishCommand(dialog, said, result.changed === false || result.complete === false);
  // What was typed after the form was sent still counts as unsaved.
  if (!dialog) for (const [each, sent] of texts) each.defaultValue = sent;
  if (said) sessionStorage.done = said;
  return leave(form.dataset.next ?? address, dialog);
}

// A reason that was typed under one answer is kept for the next.
function replaceAnswer(place, html) {
  place.dataset.reason = $("[name=reason]", place)?.value ?? place.dataset.reason ?? "";
  place.innerHTML = html;
  for (const each of $$("[name=reason]", place)) each.value = place.dataset.reason;
}

// If the command did less than was asked, the dialog stays to say so, with the reason that was typed.
function finishCommand(dialog, said, fellShort) {
  for (const each of $$(`[name="${$("form", dialog).dataset.selection}"]`)) each.checked = false;
  if (fellShort && dialog.open) {
    tell($(".problem", dialog), said);
    $("[type=submit]", dialog).remove();
    $("form", dialog).removeAttribute("action");
    $("[data-close]", dialog).textContent = "Close";
  } else {
    dialog.close();
    notify(said, fellShort ? "problem" : "");
  }
  refresh();
}

// The form stays busy until the next page is there, unless the user may choose to stay.
function leave(url, dialog) {
  if (url === address) location.reload();
  else location.assign(url);
  return unsaved() ? dialog?.close() : new Promise(() => {});
}

async function whileBusy(element, work) {
  if (element.ariaBusy) return;
  const problem = $(".problem", element);
  element.ariaBusy = "true";
  try {
    problem?.replaceChildren();
    await work();
  } catch (error) {
    if (problem?.isConnected) tell(problem, error.message);
    else notify(error.message, "problem");
    refresh();
  } finally {
    element.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  if (event.target.hasAttribute("action")) whileBusy(event.target, () => submit(event.target, event.submitter));
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='/api/'], [data-command], [data-close], [data-select-all], [aria-busy] a");
  if (!target) return;
  event.preventDefault();
  if (target.dataset.command) confirmCommand(target);
  else if ("close" in target.dataset) target.closest("dialog").close();
  else if (target.dataset.selectAll) {
    const boxes = $$(`[name="${target.dataset.selectAll}"]`), checked = !boxes.every((each) => each.checked);
    for (const each of boxes) each.checked = checked;
  } else if (!target.closest("[aria-busy]")) whileBusy(target, () => download(target.getAttribute("href")));
});

// A simulation, and the button that applies it, are valid only for the text that it was made from.
document.addEventListener("input", (event) => {
  const into = event.target.form?.dataset.into;
  if (into) replaceAnswer($(into), "");
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const control = $(`[aria-keyshortcuts="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!control || $("form[aria-busy]")) return;
  if (control.disabled) return notify("That came too soon after this message appeared, so nothing was done.", "problem");
  event.preventDefault();
  control.matches("input") ? control.select() : control.click();
});

for (const type of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "blur"]) {
  addEventListener(type, () => (pressing = type === "pointerdown"));
}
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("pageshow", (event) => event.persisted && location.reload());
addEventListener("beforeunload", (event) => {
  history.replaceState({ top: scrollY }, "");
  if (unsaved()) event.preventDefault();
});

load().catch((error) => markStale(`${error.message}. Reload to try again`));
