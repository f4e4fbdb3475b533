// How much of a budget is used. A budget is a list of parts: turns, tokens or cost.

const isSpent = ({ used, limit }) => used >= limit;
const shareUsed = ({ used, limit }) => (limit ? used / limit : 1);
const largestShareUsed = (budget) => largest(budget.map(shareUsed));

function allowance(part) {
  const { name, used, limit, per_seconds } = part;
  const share = shareUsed(part);
  const window = per_seconds ? ` per ${duration(per_seconds)}` : "";
  return h(
    "div.allowance",
    bar(share, budgetTone(share)),
    `${name}: ${amount(name, used)} of ${amount(name, limit)}${window}`,
  );
}

const budgetTone = (share) => (share >= 1 ? "bad" : share >= 0.8 ? "warn" : null);
