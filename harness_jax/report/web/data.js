// Unpacks the Payload of page.py. It names each text by its place in `texts` or `programs`.

const packed = JSON.parse(document.getElementById("data").textContent);
const text = (place) => packed.texts[place];

/** A program's bytes as they are stored, or null if the page had no room for it. */
function storedProgram(digest) {
  const encoded = packed.sources[digest];
  return encoded ? Uint8Array.from(atob(encoded), (byte) => byte.charCodeAt(0)) : null;
}

function readCall([tokens, ...places]) {
  const [kind, earlier, request, reply, remark] = places.map(text);
  return { kind, earlier, request, reply, remark, tokens };
}

function readTrial([places, score, callCount, solverCalls, tokens, calls], set) {
  const [question, expected, answer, outcome, detail] = places.map(text);
  const trace = calls.map(readCall);
  return { set, question, expected, answer, outcome, detail, score, callCount, solverCalls, tokens, trace };
}

const batches = packed.batches.map((batch) => ({
  ...batch,
  trials: batch.trials.map((trial) => readTrial(trial, batch.title)),
}));

const comparisons = packed.comparisons.map((comparison) => {
  const [before, after] = [batches[comparison.before], batches[comparison.after]];
  const pairs = comparison.pairs.map(([i, j]) => [before.trials[i], after.trials[j]]);
  return { ...comparison, pairs };
});

function readRevision(revision) {
  const [diagnosis, diff, response, error] = revision.texts.map((n) => packed.programs[n]);
  return {
    ...revision,
    ...{ diagnosis, diff, response, error },
    batches: revision.batches.map((place) => batches[place]),
    comparison: comparisons[revision.comparison],
  };
}

const lineages = packed.lineages.map((lineage) => ({
  ...lineage,
  revisions: lineage.revisions.map(readRevision),
}));
