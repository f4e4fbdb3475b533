// Light or dark: the system's setting, until the reader chooses.

const THEME_KEY = "callboard theme";

/** A browser may deny storage to a file. The switch then lasts as long as the page. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

const rememberedTheme = withStorage((storage) => storage.getItem(THEME_KEY));
if (rememberedTheme) document.documentElement.dataset.theme = rememberedTheme;

actions.theme = () => {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? usual) === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(THEME_KEY, root.dataset.theme));
};
