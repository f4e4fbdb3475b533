// The reader's view, kept after the # of the address, so that a link, Reload and Back all work.
// What comes first there says which section to scroll to: `#thread=m4&job=j1`, `#team&thread=m4`.

/**
 * By the id of a section, its part of the address:
 *
 *     inAddress.jobs = {
 *       names: ["job"],
 *       values: () => ({ job: chosen.job }), // an empty value is left out
 *       restore({ job }) { ... }, // choose that again, and show it; a name may be missing
 *       reveal() { ... }, // optional: scroll further than the top of the section, for a link
 *     };
 *
 * Call `updateAddress("jobs")` once the reader has changed the values.
 */
const inAddress = {};

let addressSection = null;
let unopenedAddress = location.hash; // it waits for the console's first data

const fieldsOf = (hash) => new URLSearchParams(hash.slice(1));

/** Anyone can write a link, so only what looks like an id goes into a command to be copied. */
function whereElseToLook(option, id) {
  const advice = ` If the log has it, \`callboard log LOG --${option} ${id}\` shows it.`;
  return /^\w[\w.@-]*$/.test(id) && withCode(advice);
}

function addressOfView(section) {
  const fields = (part) => Object.entries(part?.values() ?? {}).filter(([, value]) => value);
  const own = fields(inAddress[section]);
  const others = Object.values(inAddress).filter((part) => part !== inAddress[section]);
  const rest = String(new URLSearchParams([...own, ...others.flatMap(fields)]));
  const hash = [!own.length && section, rest].filter(Boolean).join("&");
  return hash && `#${hash}`;
}

/** With `replace`, Back skips the view before this one, as it should for each key typed. */
function updateAddress(section, { replace = false } = {}) {
  addressSection = section;
  const hash = addressOfView(section);
  if (hash === location.hash) return;
  history[replace ? "replaceState" : "pushState"]("seen", "", hash || location.pathname);
}

function sectionOf(fields) {
  const [first] = fields.keys();
  const owner = Object.keys(inAddress).find((id) => inAddress[id].names.includes(first));
  return owner ?? (first && byId(first)?.closest("#page") ? first : null);
}

function restoreView(hash) {
  const fields = fieldsOf(hash);
  fields.delete("token");
  addressSection = sectionOf(fields);
  for (const part of Object.values(inAddress)) part.restore(Object.fromEntries(fields));
}

/** Call it when the page has been shown. Signing in takes the token out of the address. */
function openAddress() {
  if (unopenedAddress === null || fieldsOf(location.hash).has("token")) return;
  const hash = unopenedAddress;
  unopenedAddress = null;
  restoreView(hash);
  if (hash) history.replaceState("seen", "", addressOfView(addressSection) || location.pathname);
  if (!addressSection) return;
  byId(addressSection).scrollIntoView();
  if (!fieldsOf(hash).has(addressSection)) inAddress[addressSection]?.reveal?.();
}

addEventListener("popstate", ({ state }) => {
  const fields = fieldsOf(location.hash);
  if (fields.has("token") && fields.size === 1) {
    unopenedAddress ??= addressOfView(addressSection);
  } else if (fields.has("token") || byId("page").hidden) {
    unopenedAddress = location.hash;
  } else if (state === "seen") {
    restoreView(location.hash); // Back or Forward, where the browser scrolls
  } else {
    unopenedAddress = location.hash;
    openAddress();
  }
});

// A link to a section would replace the whole address.
document.addEventListener("click", (event) => {
  const id = event.target.closest("a[href^='#']")?.hash.slice(1);
  if (!id || !byId(id) || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  updateAddress(id);
  const section = byId(id);
  section.scrollIntoView();
  if (section.tabIndex < 0) section.tabIndex = -1;
  section.focus({ preventScroll: true });
});
