// The team at one moment: sessions, the links that their topology gives, and the mail between them.

const MOST_EDGES_DRAWN = 800;
const MOST_EDGES_BETWEEN_GROUPS = 40;
const MOST_ARROWHEADS = 80;

function showGraph(board) {
  const width = byId("graph").clientWidth;
  const tallest = Math.max(420, innerHeight - 260); // so that the scrubber is in sight too
  byId("graph").style.maxHeight = `${tallest}px`;
  const { panels, places, height } = layOut(width, tallest, byId("graph-group").value);
  if (!places.size) {
    show(byId("graph"), empty("No session has joined yet."));
    return show(byId("legend"));
  }
  const { edges, hidden } = edgesToDraw(board, places);
  const leads = new Set(panels.map(({ group }) => group.lead));
  const heaviest = largest(boardAt(data.timeline.frames.length - 1).traffic);
  show(
    byId("graph"),
    svg(
      "svg",
      {
        width,
        height,
        role: "img",
        "aria-label": "The team's graph. The mailboxes and sessions tables have its figures.",
      },
      svg("g", panels.map(panel)),
      svg("path.links", { d: panels.flatMap(({ group }) => linksOf(group, places)).join("") }),
      svg(
        "g",
        { class: edges.length > MOST_ARROWHEADS && "dense" },
        edges.map((e) => edge(e, heaviest, edges.length <= MOST_ARROWHEADS)),
      ),
      svg(
        "g",
        [...places.values()]
          .sort((a, b) => leads.has(a.alias) - leads.has(b.alias))
          .map((place) => node(place, board.levels.get(place.alias), leads.has(place.alias))),
      ),
    ),
  );
  const key = (name, text) => h("span", h("i", { class: name }), text);
  show(
    byId("legend"),
    panels.some(({ group }) => group.lead) && key("lead", "lead"),
    key("waiting", "has mail waiting"),
    !data.imported && key("offline", "offline"),
    key("traffic", "mail: thicker is more"),
    panels.some(({ group }) => group.links.length) && key("link", "topology"),
    height > tallest && h("b", "Scroll for more groups"),
    hidden > 0 && h("span", `${counted(hidden, "more line")} not drawn`),
  );
}

/** Those that follow a topology come first, so that one busy mesh cannot hide every shape. */
function edgesToDraw(board, places) {
  const links = new Set(data.groups.flatMap((group) => group.links.map(String)));
  const active = new Set(chosen.step === null ? [] : board.frame.traffic.map(([index]) => index));
  const all = data.timeline.edges
    .map((ends, index) => {
      const aliases = ends.map((session) => data.sessions[session].alias);
      const [from, to] = aliases.map((alias) => places.get(alias));
      const isLink = links.has(String(aliases));
      return { from, to, isLink, count: board.traffic[index], isActive: active.has(index) };
    })
    .filter(({ from, to, count }) => from && to && from !== to && count)
    .sort((a, b) => b.isLink - a.isLink);
  const between = all
    .filter(({ from, to }) => from.group !== to.group)
    .slice(0, MOST_EDGES_BETWEEN_GROUPS);
  const within = all.filter(({ from, to }) => from.group === to.group);
  const edges = [...between, ...within].slice(0, MOST_EDGES_DRAWN);
  return { edges, hidden: all.length - edges.length };
}

function panel({ group, x, y, width, height }) {
  const { name, topology, members, all = members.length } = group;
  const elsewhere = all > members.length && `${all - members.length} drawn elsewhere`;
  return svg(
    "g.panel",
    svg("path", { d: `${x ? `M${x} ${y}v${height}` : ""}${y ? `M${x} ${y}h${width}` : ""}` }),
    svg(
      "text",
      { x: x + 16, y: y + 24 },
      name ? clipped(nameOf(`#${name}`), 25) : "No group",
      svg("tspan", { dx: 8 }, dotted(topology, all, elsewhere)),
    ),
  );
}

const point = (x, y) => `${x.toFixed(1)} ${y.toFixed(1)}`;

function linksOf(group, places) {
  const isHere = (alias) => places.get(alias)?.group === group;
  const pairs = group.links.filter((ends) => ends.every(isHere)).map((ends) => ends.toSorted());
  return [
    ...new Set(
      pairs.map(
        (ends) =>
          `M${ends.map((alias) => point(places.get(alias).x, places.get(alias).y)).join("L")}`,
      ),
    ),
  ];
}

/** It bends to its right, so that mail each way has a line of its own. */
function edge({ from, to, count, isLink, isActive }, heaviest, hasHead) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const isBetweenGroups = from.group !== to.group;
  const passesLead = !isLink && from.group.lead;
  const bend = isBetweenGroups ? 0.15 : passesLead ? 0.4 : Math.min(0.1, 14 / Math.hypot(dx, dy));
  const via = { x: from.x + dx / 2 - dy * bend, y: from.y + dy / 2 + dx * bend };
  const thickness = 0.7 + Math.min(4, heaviest, to.radius / 2) * (count / heaviest) ** 0.7;
  const heading = Math.atan2(to.y - via.y, to.x - via.x);
  const short = (back, aside = 0) =>
    point(
      to.x - back * Math.cos(heading) - aside * Math.sin(heading),
      to.y - back * Math.sin(heading) + aside * Math.cos(heading),
    );
  const [tip, head] = [to.radius + 3, hasHead ? 6 + thickness : 0];
  const isOwn = [from.alias, to.alias].includes(chosen.session);
  return svg(
    "g.edge",
    {
      "data-key": `${from.alias} ${to.alias}`,
      class: [isBetweenGroups && "between", (chosen.step === null ? isOwn : isActive) && "active"],
    },
    svg("title", `${nameOf(from.alias)} → ${nameOf(to.alias)}: ${counted(count, "message")}`),
    svg("path.line", {
      d: `M${point(from.x, from.y)}Q${point(via.x, via.y)} ${short(tip + head)}`,
      "stroke-width": thickness.toFixed(1),
    }),
    hasHead &&
      svg("path.tip", {
        d: `M${short(tip)}L${short(tip + head, head / 2)}L${short(tip + head, -head / 2)}z`,
      }),
  );
}

function node(place, { presence, waiting, held, turns }, isLead) {
  const { alias, x, y, radius } = place;
  const status = known.sessions.get(alias)?.status === "imported" && "imported";
  const state = presence === ABSENT ? "absent" : status || (presence === ONLINE ? "online" : "offline");
  return svg(
    "g.node",
    {
      "data-key": alias,
      "data-do": "openSession",
      "data-alias": alias,
      class: [state, isLead && "lead", waiting && "waiting", alias === chosen.session && "chosen"],
      transform: `translate(${point(x, y)})`,
    },
    svg(
      "title",
      dotted(
        nameOf(alias),
        isLead && "lead",
        state,
        counted(turns, "turn"),
        `${number(waiting)} waiting`,
        held && `${number(held)} held`,
      ),
    ),
    isLead && svg("circle.halo", { r: radius + 4 }),
    svg("circle.dot", { r: radius }),
    waiting > 0 && radius >= 9 && svg("text.count", waiting > 99 ? "99+" : waiting),
    place.label && nodeName(place, isLead),
  );
}

function nodeName({ alias, radius, angle, label, room = LONGEST_NAME }, isLead) {
  const name = clipped(nameOf(alias), Math.max(4, Math.min(LONGEST_NAME, Math.floor(room))));
  const gap = radius + (isLead ? 9 : 5);
  if (label === "below" || label === "above") {
    return svg(
      "text.name",
      { y: (gap + 7) * (label === "below" ? 1 : -1), "text-anchor": "middle" },
      name,
    );
  }
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  if (label === "radial") {
    const transform = `rotate(${((angle * 180) / Math.PI + (cos < 0 ? 180 : 0)).toFixed(1)})`;
    return svg(
      "text.name.small",
      { transform, x: cos < 0 ? -gap : gap, "text-anchor": cos < 0 ? "end" : "start" },
      name,
    );
  }
  const anchor = Math.abs(cos) < 0.05 ? "middle" : cos < 0 ? "end" : "start";
  return svg(
    "text.name",
    { x: (gap * cos).toFixed(1), y: ((gap + 6) * sin).toFixed(1), "text-anchor": anchor },
    name,
  );
}
