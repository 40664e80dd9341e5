// Sends forms to the API as JSON, and filters as the query of the page.
//
// Values are put together as JSON text and never pass through a JavaScript number, which would
// round a large id.

import { go, refresh } from "./live.js";

const NO_ANSWER = "The console does not answer. It is safe to try again.";
const OUT_OF_DATE = "The page was out of date, so nothing was sent. Check what it shows now.";
const unanswered = new WeakMap();
const toast = document.getElementById("toast");
let toastTimer;

function showToast(text, isFailure = false) {
  [toast.textContent, toast.className] = [text, isFailure ? "failed" : ""];
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), isFailure ? 12_000 : 4_000);
}

function jsonOf(control) {
  const { value, dataset, type } = control;
  if (type === "checkbox") return String(control.checked);
  if (type === "select-multiple") return JSON.stringify([...control.selectedOptions].map((each) => each.value));
  if (value === "" && "optional" in dataset) return "null";
  if (type === "number") return /^-?\d+$/.test(value) ? String(BigInt(value)) : String(Number(value));
  if (!("json" in dataset)) return JSON.stringify(value);
  try {
    JSON.parse(value);
    return value;
  } catch {
    control.focus();
    throw new Error(`${dataset.param ?? control.name} is not JSON. Text goes in double quotes.`);
  }
}

const objectOf = (pairs) => `{${pairs.map(([name, json]) => `${JSON.stringify(name)}:${json}`)}}`;

function fieldsOf(form, submitter) {
  const controls = [...form.querySelectorAll(":is(input, select, textarea):enabled")];
  const named = [...controls, submitter].filter((each) => each?.name);
  const params = controls.filter((each) => "param" in each.dataset);
  const fields = named.map((each) => [each.name, jsonOf(each)]);
  if (!params.length) return fields;
  return [...fields, ["params", objectOf(params.map((each) => [each.dataset.param, jsonOf(each)]))]];
}

function requestOf(form, submitter) {
  const fields = fieldsOf(form, submitter);
  const body = fields.length ? objectOf(fields) : undefined;
  return { url: form.dataset.post, about: form.dataset.about, body };
}

const isSame = (one, other) => JSON.stringify(one) === JSON.stringify(other);

// A request that got no answer is sent again with the same key, so that it is carried out once.
async function post(form, request) {
  if (!isSame(unanswered.get(form)?.request, request)) {
    unanswered.set(form, { request, key: crypto.getRandomValues(new Uint32Array(4)).join("-") });
  }
  const headers = { "content-type": "application/json", "idempotency-key": unanswered.get(form).key };
  const response = await fetch(request.url, { method: "POST", headers, body: request.body }).catch(() => null);
  const answer = response?.status === 204 ? {} : await response?.json().catch(() => null);
  if (!answer) throw new Error(NO_ANSWER);
  unanswered.delete(form);
  if (!response.ok) throw new Error(answer.detail);
  return answer;
}

// Gives true if it leaves for another page.
async function send(form, submitter) {
  const request = requestOf(form, submitter);
  const done = submitter?.dataset.done ?? form.dataset.done;
  // The page may be behind, as after a time in the background.
  if (!(await refresh())) throw new Error(NO_ANSWER);
  if (!form.isConnected || !isSame(requestOf(form, submitter), request)) throw new Error(OUT_OF_DATE);
  const answer = await post(form, request);
  if (form.dataset.then && answer.id) {
    location.assign(form.dataset.then + answer.id);
    return true;
  }
  form.closest("dialog")?.close();
  form.reset();
  showToast(done);
  await refresh();
}

// A preview is shown only while its form is not edited, and so has what the server previewed.
async function preview(form) {
  const bare = ([name, json]) => [name, json.startsWith('"') ? JSON.parse(json) : json];
  const given = () => fieldsOf(form).filter(([, json]) => json !== "null");
  const query = () => `?${new URLSearchParams(given().map(bare))}`;
  const asked = query();
  if (!(await go(asked))) throw new Error(NO_ANSWER);
  if (query() !== asked) return;
  form.reset();
  document.querySelector("[data-preview] + *").scrollIntoView({ block: "nearest" });
}

function filter(input) {
  const url = new URL(location.href);
  for (const name of [input.name, "page", "before"]) url.searchParams.delete(name);
  if (input.value) url.searchParams.set(input.name, input.value);
  go(url, { replace: true });
}

function useOriginalCode(form, isUsed) {
  form.querySelector("[data-deployed-code]")?.toggleAttribute("disabled", isUsed);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-post], [data-preview], [data-filter]")) return;
  event.preventDefault();
  if (form.matches("[data-filter], [aria-busy]") || event.submitter?.ariaDisabled) return;
  const refusal = form.querySelector(".refusal");
  refusal?.replaceChildren();
  form.setAttribute("aria-busy", "true");
  try {
    const isLeaving = await (form.dataset.post ? send(form, event.submitter) : preview(form));
    if (isLeaving) return;
  } catch (error) {
    if (refusal?.isConnected && !form.closest("dialog:not([open])")) refusal.textContent = error.message;
    else showToast(error.message, true);
  }
  form.removeAttribute("aria-busy");
});

document.addEventListener("input", ({ target }) => {
  if (target.closest("[data-filter]")) filter(target);
  target.closest("[data-preview]")?.toggleAttribute("data-edited", true);
  if (target.name === "original_code") useOriginalCode(target.form, target.checked);
});

document.addEventListener("reset", ({ target }) => {
  target.removeAttribute("data-edited");
  useOriginalCode(target, false);
});

addEventListener("popstate", () => document.querySelector("[data-preview]")?.reset());

document.addEventListener("click", ({ target }) => {
  document.getElementById(target.closest("[data-opens]")?.dataset.opens)?.showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});
