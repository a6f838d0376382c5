// Signing in and out, on a sidecar that has tokens.

import { byId, h, setText } from "../lib/dom.js";

const SESSION = "/api/session";

let commanding = true;

/** Whether the sidecar would accept this token's commands. */
export const mayCommand = () => commanding;

/** Whether the console may start. If not, the sign-in form has taken its place. */
export async function signedIn() {
  const response = await fetch(SESSION).catch(() => null);
  if (response?.status === 401) {
    askForToken();
    return false;
  }
  const who = response?.ok ? await response.json() : null;
  commanding = !who || who.role === "supervisor";
  if (who?.name) offerSignOut(who);
  return true;
}

/** For when a stream breaks: the token may have been revoked, or the sidecar restarted. */
export async function checkSession() {
  const response = await fetch(SESSION).catch(() => null);
  if (response?.status === 401) location.reload();
}

/** @param {{name: string, role: string, owner: string}} who */
function offerSignOut({ name, role, owner }) {
  const control = byId("sign-out");
  control.hidden = false;
  control.title = `Signed in as ${name}, a ${role}${owner && ` of ${owner}`}`;
  control.addEventListener("click", async () => {
    await fetch(SESSION, { method: "DELETE" }).catch(() => null);
    location.reload();
  });
}

function askForToken() {
  const token = h("input", { id: "token", type: "password", autocomplete: "current-password" });
  token.required = true;
  const problem = h("p", { class: "problem", role: "alert" });
  const label = h("label", { for: "token" }, "Token");
  const form = h("form", "sign-in", h("h1", {}, "Sign in"), label, token);
  form.append(h("button", {}, "Sign in"), problem);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    setText(problem, await signIn(token.value.trim()));
  });
  document.title = "Sign in · Roundabout";
  byId("sections").hidden = byId("show-keys").hidden = true;
  byId("view").replaceChildren(form);
  token.focus();
}

/** Returns the error message, if any. @param {string} token */
async function signIn(token) {
  const unknown = "The sidecar does not know that token.";
  if (!/^[!-~]+$/.test(token)) return unknown;
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(SESSION, { method: "POST", headers }).catch(() => null);
  if (!response) return "The sidecar cannot be reached.";
  if (response.status === 401) return unknown;
  if (!response.ok) return `The sidecar answered with status ${response.status}.`;
  location.reload();
  return "";
}
