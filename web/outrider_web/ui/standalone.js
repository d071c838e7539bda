// The sidecar as the pages' host: sign-in, the browser's history, and the theme.
import { ApiError, createApi } from "./api.js";
import { mount } from "./app.js";
import { h, render } from "./dom.js";
import { exploreUrl } from "./explore.js";
import { iconButton, onSubmit, problem } from "./widgets.js";

const root = new URL("..", import.meta.url);
const api = createApi(`${root}api/`);
const EXPIRED = "Your sign-in has expired. Sign in again to go on.";
/** @type {ReturnType<typeof mount> | undefined} */
let app;

function switchTheme() {
  const isDark = getComputedStyle(document.documentElement).colorScheme === "dark";
  localStorage.outriderTheme = document.documentElement.dataset.theme = isDark ? "light" : "dark";
}

async function start() {
  let session;
  try {
    session = await api.get("session");
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    return askForToken(error.status !== 401 ? error.message : localStorage.outriderSignedIn ? EXPIRED : "");
  }
  const { role, grafana } = session;
  localStorage.outriderSignedIn = "1";
  app?.unmount(); // the form stays until the first drawing, and may have been sent again
  app = mount(document.body, {
    api,
    whyReadOnly: role === "operator" ? "" : "Only an operator may do this, and you are signed in as a viewer.",
    brand: "Outrider",
    place: () => location.pathname.slice(root.pathname.length) + location.search,
    href: (place) => root + place,
    navigate(place, replace) {
      history[replace ? "replaceState" : "pushState"](null, "", root + place);
      app?.placeChanged();
    },
    traceUrl: grafana ? (trajectory) => exploreUrl(grafana.url, grafana.tempo_uid, trajectory) : undefined,
    signedOut: () => askForToken(EXPIRED),
    extras: () => [h("span.muted", null, role), iconButton("theme", "Switch theme", switchTheme), h("button.button", { onclick: signOut }, "Sign out")],
  });
}

async function signOut() {
  const reply = await fetch(`${root}sign-in`, { method: "DELETE" }).catch(() => null);
  // Only the sidecar can remove the cookie.
  if (!reply?.ok) return askForToken("Outrider does not answer, so you are still signed in. Reload the page to try again.");
  localStorage.removeItem("outriderSignedIn");
  askForToken("");
}

const signIn = onSubmit(async ({ token }) => {
  const headers = { authorization: `Bearer ${token.trim().replace(/[^ -~]/g, "?")}` };
  const reply = await fetch(`${root}sign-in`, { method: "POST", headers }).catch(() => null);
  if (reply?.ok) await start();
  else askForToken(reply && reply.status < 500 ? "That is neither the viewer token nor the operator token." : "Outrider does not answer.");
});

/** @param {string} why */
function askForToken(why) {
  app?.unmount();
  app = undefined;
  render(document.body, h("main.outrider.sign-in", null,
    h("form.panel.stack", { onsubmit: signIn },
      h("h1.brand", null, "Sign in to Outrider"),
      problem(why),
      h("label", { for: "token" }, "Viewer or operator token"),
      h("input", { id: "token", name: "token", type: "password", required: true, drawn: (/** @type {HTMLElement} */ input) => input.focus() }),
      h("p.muted", null, "Unless you set your own, they are in the files viewer_token and operator_token in the data directory."),
      h("button.button.solid", null, "Sign in"))));
}

// The browser asks for the icon again as the address changes, and a relative link then points elsewhere.
document.querySelector("link[rel=icon]")?.setAttribute("href", `${root}ui/logo.svg`);
if (localStorage.outriderTheme) document.documentElement.dataset.theme = localStorage.outriderTheme;
addEventListener("popstate", () => app?.placeChanged());
start();
