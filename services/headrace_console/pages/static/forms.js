// Sends forms to the API as JSON, and filters as the query of the page.
//
// Values are put together as JSON text and never pass through a JavaScript number, which would
// round a large id.

import { go, refresh } from "./live.js";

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

async function send(form, submitter) {
  const fields = fieldsOf(form, submitter);
  const response = await fetch(form.dataset.post, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: fields.length ? objectOf(fields) : undefined,
  }).catch(() => Promise.reject(new Error("The console does not answer.")));
  const answer = await response.json().catch(() => ({ detail: response.statusText }));
  if (!response.ok) throw new Error(answer.detail);
  if (form.dataset.then && answer.id) return location.assign(form.dataset.then + answer.id);
  form.closest("dialog")?.close();
  showToast(submitter?.dataset.done ?? form.dataset.done);
  await refresh();
}

function showPreview(isShown) {
  document.querySelector("[data-previewed]")?.toggleAttribute("hidden", !isShown);
}

async function preview(form) {
  const bare = ([name, json]) => [name, json.startsWith('"') ? JSON.parse(json) : json];
  const given = () => fieldsOf(form).filter(([, json]) => json !== "null");
  const query = () => `?${new URLSearchParams(given().map(bare))}`;
  const asked = query();
  const isShown = await go(asked);
  showPreview(isShown && query() === asked);
}

function filter(input) {
  const url = new URL(location.href);
  for (const name of [input.name, "page", "before"]) url.searchParams.delete(name);
  if (input.value) url.searchParams.set(input.name, input.value);
  go(url, { replace: true });
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.matches("[data-post], [data-preview], [data-filter]")) return;
  event.preventDefault();
  if (form.matches("[data-filter], [aria-busy]")) return;
  const refusal = form.querySelector(".refusal");
  refusal?.replaceChildren();
  form.setAttribute("aria-busy", "true");
  try {
    await (form.dataset.post ? send(form, event.submitter) : preview(form));
  } catch (error) {
    if (refusal) refusal.textContent = error.message;
    else showToast(error.message, true);
  } finally {
    form.removeAttribute("aria-busy");
  }
});

document.addEventListener("input", ({ target }) => {
  if (target.closest("[data-filter]")) filter(target);
  // What was previewed is no longer what the form says.
  if (target.closest("[data-preview]")) showPreview(false);
  // The code that a run began with may not have today's parameters.
  if (target.name === "original_code") {
    for (const each of target.form.querySelectorAll("[data-param]")) each.disabled = target.checked;
  }
});

document.addEventListener("click", ({ target }) => {
  document.getElementById(target.closest("[data-opens]")?.dataset.opens)?.showModal();
  target.closest("[data-closes]")?.closest("dialog").close();
});
