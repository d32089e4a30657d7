// The tree of revisions, and beside it the one that is chosen.

const BADGES = { kept: "kept", dropped: "ended early", unchanged: "no change", failed: "failed" };
const DIFF_LINES = { "+": "added", "-": "removed", "@": "hunk" };
const SPLITS = { feedback: "Feedback", scoring: "Scoring", heldout: "Held-out" };

const onTrunk = (revision) => ["start", "kept"].includes(revision.state);
const stateBadge = ({ state }) => BADGES[state] && el(`span.badge.${state}`, BADGES[state]);

function code(source, styles = {}) {
  const lines = source.trimEnd().split("\n");
  return el("div.code", lines.map((line) => el(`div.${styles[line[0]] ?? ""}`, line)));
}

function node(revision, place, tip) {
  const stretch = place < tip ? "trunk" : place === tip ? "tip" : "";
  return el(
    `button.node.${revision.state}.${stretch}`,
    el("span.dot"),
    el("span", el("b", revision.name), stateBadge(revision)),
    el("b.number", decimal(revision.score)),
    preview(revision.error || revision.diagnosis, "note"),
    el("span.note.number", revision.cost),
  );
}

function detail(revision, links) {
  const { comparison, batches, diff, source, response } = revision;
  const facts = [
    [`Score on ${SPLITS[batches[0]?.split ?? "scoring"].toLowerCase()} questions`, revision.score !== null && decimal(revision.score)],
    ["For each question", revision.cost],
    ...revision.facts,
  ].filter(([, value]) => value);
  const changes = comparison && `${whole(comparison.fixed)} fixed, ${whole(comparison.broken)} broken`;
  const trials = (batch) => button(`${SPLITS[batch.split]} trials`, () => links.showBatch(batch));
  const folded = (title, words) => words && disclosure(el("summary", title), () => code(words));
  return [
    el("div.bar", el("h3", revision.name), stateBadge(revision)),
    el("dl.facts", facts.map(([name, value]) => el("div", el("dt", name), el("dd", value)))),
    passage("Diagnosis", revision.diagnosis),
    passage("Why it failed", revision.error),
    diff && el("div", el("h4", "Diff from its parent"), code(diff, DIFF_LINES)),
    el("div.bar", changes && button(changes, () => links.showComparison(comparison)), batches.map(trials)),
    revision.state === "start" ? source && code(source) : folded("The whole program", source),
    folded("The proposer's whole response", response),
  ].filter(Boolean);
}

function revisionSheet() {
  const fields = ["name", "state", "score", "cost", "diagnosis", "error"];
  const rows = lineages.flatMap(({ title, revisions }) =>
    revisions.map((each) => [
      ...[title, ...fields.map((name) => each[name])],
      ...[each.comparison?.fixed, each.comparison?.broken],
    ]),
  );
  return [["tree", ...fields, "fixed", "broken"], ...rows];
}

function drawRevisions(section, links) {
  const [tree, pane] = [el("div.tree"), el("div.detail")];
  const which = menu("Tree", lineages.map((each) => each.title), update);

  function update() {
    const { revisions } = lineages[which.selectedIndex];
    const tip = revisions.findLastIndex(onTrunk);
    const nodes = revisions.map((revision, place) => node(revision, place, tip));
    const choose = (chosen) => {
      nodes.forEach((each, place) => each.setAttribute("aria-current", place === chosen));
      pane.replaceChildren(...detail(revisions[chosen], links));
      pane.scrollTop = 0;
    };
    nodes.forEach((each, place) => (each.onclick = () => choose(place)));
    tree.replaceChildren(...nodes);
    const scores = revisions.map((each, place) => (place ? each.score ?? -2 : -1));
    const first = tip || scores.indexOf(Math.max(...scores));
    choose(first);
    tree.scrollTop = nodes[first].offsetTop - nodes[0].offsetTop - tree.clientHeight / 2;
  }

  const title = lineages.length > 1 ? which : el("span.note", lineages[0].title);
  const bar = el("div.bar", title, exportButton("revisions", revisionSheet));
  section.append(el("div.card", bar, el("div.split", tree, pane)));
  update();
}
