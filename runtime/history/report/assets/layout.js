// Where each session is drawn. Each group has a panel, in the shape of its topology. Sizes are in
// screen pixels, so that names are as legible on a phone as on a laptop.

const PANEL_TITLE = 34;
const NARROWEST_PANEL = 290;
const CHARACTER = 6.6;
const LONGEST_NAME = 18;

/** {panels, places, height}. A session in several groups is drawn in the first that claims it. */
function layOut(width, tallest, onlyGroup) {
  const groups = onlyGroup ? data.groups.filter(({ name }) => name === onlyGroup) : shareOut();
  const most = Math.max(1, Math.floor(width / NARROWEST_PANEL));
  const columns = Math.ceil(groups.length / Math.ceil(groups.length / most));
  const places = new Map();
  const panels = [];
  let top = 0;
  for (const row of rowsOf(groups, columns)) {
    const shares = row.map(({ members }) =>
      members.length === 1 && groups.length <= columns ? 0.4 : 1,
    );
    const widths = shares.map((share) => (width * share) / sum(shares));
    const wanted = largest(
      row.map(({ members }) => (members.length < 3 ? 130 : 190 + 11 * members.length)),
    );
    const height = Math.min(
      Math.max(wanted, groups.length > columns ? 0 : 340),
      largest(widths) + 20,
      tallest,
    );
    row.forEach((group, column) => {
      const box = {
        x: sum(widths.slice(0, column)),
        y: top + PANEL_TITLE,
        width: widths[column],
        height: height - PANEL_TITLE,
      };
      panels.push({ group, x: box.x, y: top, width: box.width, height });
      for (const place of shapeOf(group)(group, box)) places.set(place.alias, { ...place, group });
    });
    top += height;
  }
  return { panels, places, height: top };
}

function rowsOf(groups, columns) {
  const isLarge = ({ members }) => members.length > 40;
  const small = groups.filter((group) => !isLarge(group));
  const rows = groups.filter(isLarge).map((group) => [group]);
  while (small.length) rows.push(small.splice(0, columns));
  return rows;
}

/** Groups with a shape choose first, and a lead stays with the group that it leads. */
function shareOut() {
  const order = data.groups.toSorted((a, b) => !a.links.length - !b.links.length);
  const homes = new Map();
  for (const group of order)
    if (group.members.includes(group.lead) && !homes.has(group.lead)) homes.set(group.lead, group);
  for (const group of order)
    for (const alias of group.members) if (!homes.has(alias)) homes.set(alias, group);
  const loose = [...known.sessions.keys()].filter((alias) => !homes.has(alias)).sort(byName);
  return [
    ...order.map((group) => ({
      ...group,
      all: group.members.length,
      members: group.members.filter((alias) => homes.get(alias) === group),
    })),
    { name: null, members: loose, links: [] },
  ].filter(({ members }) => members.length);
}

function shapeOf(group) {
  const hasLead = group.members.includes(group.lead);
  if (hasLead && group.members.length > 1) return group.topology === "tree" ? tree : star;
  return group.topology === "ring" ? ring : ({ members }, box) => circle(members, box);
}

function centreOf(box) {
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 - 4 };
}

/** Names point outwards: level while there is room, then along the radius, then not at all. */
function circle(aliases, box) {
  const centre = centreOf(box);
  if (aliases.length === 1) return [{ alias: aliases[0], ...centre, radius: 12, label: "below" }];
  const nameWidth =
    CHARACTER * Math.min(LONGEST_NAME, largest(aliases.map(({ length }) => length)));
  const around = (margin) => Math.max(40, Math.min(box.width, box.height) / 2 - margin);
  const gapAt = (radius) => (2 * Math.PI * radius) / aliases.length;
  let across = Math.max(40, Math.min(box.width / 2 - nameWidth - 24, 1.5 * around(38)));
  let down = around(38);
  let label = aliases.length === 2 ? "below" : "outside";
  if (gapAt(Math.min(across, down)) < 30) {
    label = gapAt(around(nameWidth + 14)) >= 11 ? "radial" : null;
    across = down = around(label ? nameWidth + 14 : 14);
  }
  const radius = Math.max(2.5, Math.min(12, gapAt(Math.min(across, down)) / 3.6));
  const room =
    label === "outside" ? (box.width / 2 - across - radius - 8) / CHARACTER : LONGEST_NAME;
  const start =
    aliases.length === 2
      ? Math.PI
      : -Math.PI / 2 + (aliases.length % 2 ? 0 : Math.PI / aliases.length);
  // An odd number has one at the top and none at the bottom, and would look too high.
  if (aliases.length % 2) centre.y += (down * (1 - Math.cos(Math.PI / aliases.length))) / 2;
  return aliases.map((alias, place) => {
    const angle = start + (2 * Math.PI * place) / aliases.length;
    return {
      alias,
      x: centre.x + across * Math.cos(angle),
      y: centre.y + down * Math.sin(angle),
      radius,
      angle,
      label,
      room,
      across,
      down,
    };
  });
}

function star({ lead, members }, box) {
  if (members.length === 2) return circle(members, box);
  const hub = { alias: lead, ...centreOf(box), radius: 14, label: "below" };
  return [
    hub,
    ...circle(
      members.filter((alias) => alias !== lead),
      box,
    ),
  ];
}

function ring({ members, links }, box) {
  const next = new Map(links);
  const order = new Set();
  for (let alias = members[0]; alias && !order.has(alias); alias = next.get(alias))
    order.add(alias);
  return circle(
    [...new Set([...order, ...members])].filter((alias) => members.includes(alias)),
    box,
  );
}

/** Rows from the lead down, or rings around it once the rows would be too crowded for names. */
function tree({ lead, members, links }, box) {
  const neighbours = Map.groupBy(links, ([from]) => from);
  const spots = new Map();
  let leaves = 0;
  const visit = (alias, depth) => {
    const spot = { alias, depth };
    spots.set(alias, spot);
    const first = leaves;
    for (const [, other] of neighbours.get(alias) ?? [])
      if (!spots.has(other)) visit(other, depth + 1);
    spot.isLeaf = leaves === first;
    if (spot.isLeaf) leaves += 1;
    Object.assign(spot, { middle: (first + leaves) / 2, span: leaves - first });
  };
  visit(lead, 0);
  for (const alias of members) if (!spots.has(alias)) visit(alias, 1);
  const drawn = members.map((alias) => spots.get(alias));
  const deepest = largest(drawn.map(({ depth }) => depth));
  const column = Math.min(140, (box.width - 16) / leaves);
  const centre = centreOf(box);
  const outermost = drawn.filter(({ isLeaf }) => isLeaf).map(({ alias }) => alias);
  if (column >= 38 || outermost.length < 2) {
    const step = Math.min(110, (box.height - 64) / deepest);
    return drawn.map(({ alias, depth, middle, span, isLeaf }) => ({
      alias,
      x: centre.x + (middle - leaves / 2) * column,
      y: centre.y + (depth - deepest / 2) * step,
      radius: Math.max(3, Math.min(12, step / 3)),
      label: isLeaf ? "below" : depth ? "outside" : "above",
      angle: 0,
      room: (isLeaf || depth ? span * column - (isLeaf ? 0 : 30) : box.width) / CHARACTER,
    }));
  }
  const rim = circle(outermost, box)[0];
  return drawn.map(({ alias, depth, middle, isLeaf }) => {
    const angle = -Math.PI / 2 + (2 * Math.PI * middle) / leaves;
    const out = isLeaf ? 1 : depth / deepest;
    const look = isLeaf ? rim : { radius: depth ? 7 : 12, label: depth ? null : "below" };
    return {
      ...look,
      alias,
      angle,
      x: centre.x + out * rim.across * Math.cos(angle),
      y: centre.y + out * rim.down * Math.sin(angle),
    };
  });
}
