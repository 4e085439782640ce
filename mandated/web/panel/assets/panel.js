// Loads pages with the session's key, keeps them fresh, and sends commands to the API.
"use strict";

const REFRESH_MS = 4000;
const $ = (selector, root = document) => root.querySelector(selector);
const here = () => location.pathname + location.search;
const served = new WeakMap(); // The HTML of each live region as the server sent it.
let shown = here();
let visits = 0;

function ask(url, body) {
  const headers = { "X-Panel-Key": localStorage.sessionKey ?? "" };
  const options = body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers };
  return fetch(url, options).catch(() => Promise.reject(new Error("the service does not answer")));
}

async function succeed(url, body) {
  const response = await ask(url, body);
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

async function parsed(response) {
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!$("#page", page)) throw new Error(`the service answered with status ${response.status}`);
  return page;
}

function notify(message, kind = "") {
  const toast = Object.assign(document.createElement("p"), { textContent: message, className: kind });
  $("#toasts").replaceChildren(toast);
  setTimeout(() => toast.remove(), kind ? 12000 : 4000);
}

function remember() {
  for (const region of document.querySelectorAll("[data-live]")) served.set(region, region.innerHTML);
}

async function visit(url, { push = false, top = 0 } = {}) {
  const mine = ++visits;
  const page = await parsed(await ask(url));
  if (mine !== visits) return;
  if (push && url !== here()) {
    history.replaceState({ top: scrollY }, "");
    history.pushState(null, "", url);
  }
  shown = here();
  document.title = page.title;
  $("#page").replaceWith($("#page", page));
  remember();
  scrollTo(0, top);
  ($("[autofocus]") ?? $("main")).focus({ preventScroll: true });
}

// Only regions without fields are marked live, so nothing that someone is typing is ever replaced.
async function refresh() {
  const mine = visits;
  const response = await ask(here()).catch(() => null);
  document.body.classList.toggle("offline", !response || response.status >= 500);
  if (response?.status === 401) return unsaved() ? notify("You are signed out. Sign in on another tab to save this.", "problem") : visit(here());
  if (!response?.ok) return;
  const page = await parsed(response);
  if (mine !== visits) return;
  for (const region of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(region.id);
    const selected = !getSelection().isCollapsed && getSelection().containsNode(region, true);
    if (!fresh || selected || fresh.innerHTML === served.get(region)) continue;
    served.set(fresh, fresh.innerHTML);
    for (const open of region.querySelectorAll("details[open][id]")) page.getElementById(open.id)?.setAttribute("open", "");
    const focused = region.contains(document.activeElement) && document.activeElement.outerHTML;
    fresh.classList.add("updated");
    region.replaceWith(fresh);
    [...fresh.querySelectorAll("a, button, summary")].find((each) => each.outerHTML === focused)?.focus({ preventScroll: true });
  }
}

async function keepFresh() {
  try {
    if (!document.hidden && $("[data-live]")) await refresh();
  } finally {
    setTimeout(keepFresh, REFRESH_MS);
  }
}

const unsaved = () => [...document.querySelectorAll("textarea")].some((each) => each.value !== each.defaultValue);
const mayLeave = () => !unsaved() || confirm("Leave this page and lose your edits?");

async function download(url) {
  const response = await succeed(url);
  const name = response.headers.get("content-disposition")?.match(/filename="(.*)"/)[1] ?? url.split("/").pop() + ".json";
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(await response.blob()), download: name });
  link.click();
  URL.revokeObjectURL(link.href);
}

function confirmCommand(button) {
  const dialog = $("#confirm"), form = $("form", dialog), yes = $("[type=submit]", dialog);
  form.reset();
  form.setAttribute("action", button.dataset.command);
  Object.assign(form.dataset, { done: button.dataset.done, fields: button.dataset.fields });
  $("h2", dialog).textContent = button.dataset.question;
  $("p", dialog).textContent = button.dataset.effect;
  $(".problem", dialog).textContent = "";
  yes.textContent = button.textContent;
  yes.className = button.classList.contains("danger") ? "danger solid" : "primary";
  dialog.showModal();
}

async function submit(form, button) {
  const action = form.getAttribute("action");
  const fields = Object.fromEntries(new FormData(form, button));
  if (form.method === "get") {
    const query = new URLSearchParams(Object.entries(fields).filter(([, value]) => value)).toString();
    return mayLeave() && visit(query ? `${action}?${query}` : action, { push: true });
  }
  const response = await succeed(action, { ...JSON.parse(form.dataset.fields ?? "{}"), ...fields });
  if (form.dataset.into) {
    const html = await response.text();
    // An answer about text that has been edited meanwhile would describe something else.
    if (JSON.stringify(Object.fromEntries(new FormData(form, button))) !== JSON.stringify(fields)) return;
    $(form.dataset.into).innerHTML = html;
    return $(form.dataset.into).firstElementChild.scrollIntoView({ block: "nearest" });
  }
  const result = await response.json();
  if (action === "/sign-in") localStorage.sessionKey = result.key;
  if (action === "/sign-out") localStorage.removeItem("sessionKey");
  if (form.dataset.done) notify(result.refused?.length ? result.refused.join(" ") : form.dataset.done);
  if (!form.closest("dialog")) return visit(form.dataset.next ?? here(), { push: true });
  form.closest("dialog").close();
  return unsaved() ? refresh() : visit(here(), { top: scrollY });
}

// The page stays as it is while `work` runs, so a second press would repeat the command.
async function whileBusy(element, work) {
  if (element.ariaBusy) return;
  const problem = $(".problem", element);
  element.ariaBusy = "true";
  try {
    problem?.replaceChildren();
    await work();
  } catch (error) {
    if (problem) problem.textContent = error.message;
    else notify(error.message, "problem");
  } finally {
    element.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  whileBusy(event.target, () => submit(event.target, event.submitter));
});

document.addEventListener("click", (event) => {
  const target = event.target.closest("a[href^='/'], [data-command], [data-close]");
  if (!target) return;
  if (target.dataset.command) return confirmCommand(target);
  if ("close" in target.dataset) return target.closest("dialog").close();
  const url = target.getAttribute("href"), isFile = url.startsWith("/api/");
  if (!isFile && (event.ctrlKey || event.metaKey || event.shiftKey)) return;
  event.preventDefault();
  whileBusy(target, () => (isFile ? download(url) : mayLeave() && visit(url, { push: true })));
});

// A simulation, and the button that applies it, are valid only for the text that it was made from.
document.addEventListener("input", (event) => {
  const into = event.target.form?.dataset.into;
  if (into) $(into).replaceChildren();
});

document.addEventListener("keydown", (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, textarea, select, dialog")) return;
  const control = $(`[aria-keyshortcuts="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!control) return;
  event.preventDefault();
  control.matches("input") ? control.select() : control.click();
});

addEventListener("popstate", (event) => {
  if (here() === shown) return;
  if (mayLeave()) visit(here(), { top: event.state?.top ?? 0 });
  else history.pushState(null, "", shown);
});
addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());

// A browser's own request carries no key, so it always gets the sign-in form; with a key, ask again.
remember();
if ($("#sign-in") && localStorage.sessionKey) {
  $("#page").hidden = true;
  visit(here()).finally(() => ($("#page").hidden = false));
}
setTimeout(keepFresh, REFRESH_MS);
