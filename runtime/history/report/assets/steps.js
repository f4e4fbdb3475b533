// What was done between a thread's messages: model calls, tool calls and other notes.

const [PREVIEW_LINES, PREVIEW_CHARACTERS] = [4, 320];
const SAID = ["prompt", "text"]; // notes that are part of the conversation, such as a final answer
const stepsShownWhole = new Set();

const stepsOf = (thread) => thread.steps ?? [];

const stepText = ({ kind, name, text, error }) =>
  kind === "call" ? "" : [name, text, error].filter(Boolean).join("\n");

/** The messages keep their own order, and each step goes before the first that came after it. */
function inLogOrder(messages, steps) {
  const ordered = steps.toSorted((a, b) => a.step - b.step);
  let next = 0;
  const before = ({ step }) => {
    const from = next;
    while (next < ordered.length && ordered[next].step <= step) next += 1;
    return ordered.slice(from, next);
  };
  return [...messages.flatMap((message) => [...before(message), message]), ...ordered.slice(next)];
}

function toolCount(thread) {
  const steps = stepsOf(thread);
  const tools = sum(steps.map((step) => step.tools ?? step.kind === "tool"));
  const failures = sum(steps.map((step) => step.failures ?? step.failed === true));
  return [
    tools > 0 && h("span.muted", `· ${counted(tools, "tool call")}`),
    failures > 0 && chip(`${number(failures)} failed`, "bad"),
  ];
}

function stepLine(thread, step, isMatch) {
  const key = `${thread.key} step ${step.step} ${step.kind}`;
  if (step.kind === "gap") return stepsLeftOut(thread, step, key, isMatch);
  const isLater = chosen.step !== null && step.step > chosen.step;
  const tones = [step.failed && "failed", isLater && "later", isMatch && "match"];
  return h(
    "div.step",
    { "data-key": key, "data-kind": step.kind, class: tones },
    h(
      "div.head",
      h("bdi.muted", nameOf(step.by)),
      STEP_HEADS[step.kind](step),
      h("span.muted.stamp", when(step.at)),
    ),
    step.text && stepDetail(step, key, isMatch),
    step.error && h("pre.searched.error", step.error),
  );
}

const STEP_HEADS = {
  call(step) {
    const { name, tokens, cost, unpriced } = step;
    const used = tokens ? counted(tokens, "token") : name && "tokens not recorded";
    const price = unpriced ? "no price" : (cost || tokens) && money(cost);
    return [
      h("bdi.muted", name ? `calls ${name}` : "is charged"),
      h("span.muted", { title: dotted(...tokenSplit(step)) || null }, used),
      price && h("span.price", price),
    ];
  },
  tool: ({ name, failed, size, started }) => [
    h("code.searched.tool", name),
    failed && chip("failed", "bad"),
    failed === false && h("span.good.outcome", "ok"),
    failed === undefined && h("span.muted", started ? "started, with no result" : "outcome not recorded"),
    size > 0 && !failed && h("span.muted", `${counted(size, "character")} back`),
  ],
  note: ({ name }) => chip(name, "muted"),
};

function stepDetail({ kind, name, text, cut }, key, isMatch) {
  const isSaid = kind === "note" && SAID.includes(name);
  const start = text.slice(0, PREVIEW_CHARACTERS).split("\n", PREVIEW_LINES).join("\n");
  const preview = isSaid ? text : start;
  const isWhole = isMatch || stepsShownWhole.has(key) || preview === text;
  const mayToggle = !isMatch && preview !== text;
  return [
    h(kind === "tool" ? "pre.searched.arguments" : "p.searched", { class: isSaid && "said" }, isWhole ? text : `${preview}…`),
    isWhole && cut && h("p.muted", `… and ${counted(cut, "more character")}.`),
    mayToggle && button("button.link", "toggleStep", { step: key }, isWhole ? "Show less" : "Show all"),
  ];
}

function stepsLeftOut(thread, { count, calls, tools, failures, cost }, key, isMatch) {
  const parts = [
    calls && counted(calls, "model call"),
    cost && money(cost),
    tools && counted(tools, "tool call"),
    failures && `${number(failures)} failed`,
  ];
  return h(
    "p.gap",
    { "data-key": key, class: isMatch && "match" },
    h("b", `${counted(count, "step")} left out from here`),
    parts.some(Boolean) ? ` (${dotted(...parts)}). ` : ". ",
    whereTheRestIs(thread),
  );
}

actions.toggleStep = ({ step }) => {
  if (!stepsShownWhole.delete(step)) stepsShownWhole.add(step);
  showAll(data);
};
