// Figures and times as text.

const NOT_RECORDED = "not recorded"; // a figure that is null
const WITH_COMMAS = new Intl.NumberFormat("en");
const number = (value) => (value === null ? NOT_RECORDED : WITH_COMMAS.format(value));
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const byName = new Intl.Collator("en", { numeric: true }).compare;
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);

const dollars = (digits) =>
  new Intl.NumberFormat("en", { style: "currency", currency: "USD", maximumFractionDigits: digits });
const [TO_CENTS, TO_FOUR_PLACES] = [dollars(2), dollars(4)];

/** Every sum on the page: to the cent, or under a dollar to four places. Only 0 reads as $0.00. */
function money(cost) {
  if (cost === null) return NOT_RECORDED;
  if (cost > 0 && cost < 0.0001) return "<$0.0001";
  return (Math.abs(cost) < 1 ? TO_FOUR_PLACES : TO_CENTS).format(cost);
}

const amount = (name, value) => (name === "cost" ? money(value) : number(value));

const withNoPrice = ({ unpriced }) => unpriced && `${counted(unpriced, "token")} with no price`;

const TOKEN_KINDS = {
  input: "input",
  cache_read: "cache read",
  cache_write: "cache write",
  cache_write_1h: "one-hour cache write",
  output: "output",
};

function tokenSplit(usage) {
  const kinds = Object.entries(TOKEN_KINDS).filter(([kind]) => usage[kind]);
  return kinds.map(([kind, label]) => `${number(usage[kind])} ${label}`);
}

function spent(usage) {
  const charged = [
    usage.tokens === null ? `tokens ${NOT_RECORDED}` : usage.tokens && counted(usage.tokens, "token"),
    usage.cost && money(usage.cost),
    withNoPrice(usage),
  ];
  return dotted(counted(usage.turns, "turn"), ...charged);
}

/** An alias or a #group as its transcript writes it. For display only: keys keep the address. */
const nameOf = (address) => (Object.hasOwn(data.names, address) ? data.names[address] : address);

const dotted = (...parts) => parts.filter(Boolean).join(" · ");
const inWords = (parts) => new Intl.ListFormat("en").format(parts);

const TIME = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const DAY = { day: "numeric", month: "short", year: "numeric" };
const TIME_FORMATS = {
  time: new Intl.DateTimeFormat("en-GB", TIME),
  day: new Intl.DateTimeFormat("en-GB", { ...DAY, ...TIME }),
  full: new Intl.DateTimeFormat("en-GB", { ...DAY, ...TIME, timeZoneName: "short" }),
};

/** In the reader's time zone, with the day if the log is long enough to need it. */
function when(at, format) {
  if (!data.timed) return "";
  const date = new Date(at * 1000);
  if (Number.isNaN(date.getTime())) return String(at); // a runtime's own clock may give any number
  const isLong = data.ended - Math.min(at, data.began ?? at) > 12 * 3600;
  return TIME_FORMATS[format ?? (isLong ? "day" : "time")].format(date);
}

function duration(seconds) {
  const units = [
    ["days", 86400],
    ["h", 3600],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${number(Number((seconds / size).toPrecision(2)))}\u00a0${unit}`;
}

const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function percent(share) {
  return share > 0 && share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`;
}
