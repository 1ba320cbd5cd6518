// Syntax highlighting. Lines are displayed first, and get their colours when the worker responds.

const TIMEOUT_MS = 10000;
const MAX_LINE_LENGTH = 1000;
let worker;
let lastJob = Promise.resolve();

function runJob(path, texts) {
  worker ??= new Worker(new URL("./syntax_worker.js", import.meta.url), { type: "module" });
  return new Promise((resolve) => {
    function abortJob() {
      clearTimeout(timer);
      worker.terminate();
      worker = null;
      resolve(texts.map(() => []));
    }
    const timer = setTimeout(abortJob, TIMEOUT_MS);
    worker.onerror = abortJob;
    worker.onmessage = ({ data }) => {
      clearTimeout(timer);
      resolve(data);
    };
    worker.postMessage({ path, texts });
  });
}

// Resolves to the runs of each line of each text. A line that is too long has none.
export function tokenizeTexts(path, texts) {
  const removeLongLines = (text) => text.split(/\r?\n/).map((line) => (line.length > MAX_LINE_LENGTH ? "" : line)).join("\n");
  return (lastJob = lastJob.then(() => runJob(path, texts.map(removeLongLines))));
}

// Sets `syntaxRuns` on `rows`. Without `sourceRuns`, which are those of the whole old and new file, each hunk is
// tokenized alone, so one that begins inside a comment or a string may get the wrong colours.
export async function highlightRows(path, rows, sourceRuns) {
  if (sourceRuns) {
    const [oldRuns, newRuns] = await sourceRuns;
    for (const row of rows) row.syntaxRuns = row.kind === "removed" ? oldRuns[row.oldLine - 1] : newRuns[row.newLine - 1];
    return;
  }
  const hunks = [[]];
  for (const row of rows) row.kind === "hunk" ? hunks.push([]) : hunks.at(-1).push(row);
  const sides = hunks.flatMap((hunk) => ["added", "removed"].map((kind) => hunk.filter((row) => row.kind !== kind)));
  const runs = await tokenizeTexts(path, sides.map((side) => side.map((row) => row.text).join("\n")));
  sides.forEach((side, sideIndex) => side.forEach((row, index) => (row.syntaxRuns = runs[sideIndex][index])));
}
