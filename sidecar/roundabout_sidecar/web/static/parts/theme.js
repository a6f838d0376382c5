import { byId } from "../lib/dom.js";

const THEMES = ["auto", "light", "dark"];

export function offerThemes() {
  /** @param {string} theme */
  function apply(theme) {
    document.documentElement.dataset.theme = theme;
    byId("theme").textContent = `Theme: ${theme}`;
  }
  /** Storage throws where the browser forbids it; the choice then lasts until a reload. @param {() => void} use */
  function ifStorage(use) {
    try {
      use();
    } catch (error) {
      if (!(error instanceof DOMException)) throw error;
    }
  }

  apply("auto");
  ifStorage(() => apply(localStorage.getItem("theme") ?? "auto"));
  byId("theme").addEventListener("click", () => {
    const theme =
      THEMES[(THEMES.indexOf(document.documentElement.dataset.theme ?? "") + 1) % THEMES.length];
    apply(theme);
    ifStorage(() => localStorage.setItem("theme", theme));
  });
}
