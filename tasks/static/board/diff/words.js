// Pairs removed lines with added ones, and finds the words in which a pair differs.

const WORD = /[\p{L}\p{N}_]+|\s+|./gsu;
const MAX_TABLE_SIZE = 40000;
const MIN_SHARED_RATIO = 0.35;  // Below this the line was rewritten, and marking its words would only add noise.

// Yields `[row, row]` for an unchanged row, and `[removed, added]` for changed ones, of which one may be undefined.
export function* pairRows(rows) {
  for (let index = 0; index < rows.length; ) {
    const [removedRows, addedRows] = [[], []];
    while (rows[index]?.kind === "removed") removedRows.push(rows[index++]);
    while (rows[index]?.kind === "added") addedRows.push(rows[index++]);
    const pairCount = Math.max(removedRows.length, addedRows.length);
    for (let offset = 0; offset < pairCount; offset++) yield [removedRows[offset], addedRows[offset]];
    if (!pairCount) yield [rows[index], rows[index++]];
  }
}

// Returns the indexes, in each list, of the words of a longest common subsequence.
function findSharedWords(oldWords, newWords) {
  const width = newWords.length + 1;
  const lengths = new Uint16Array((oldWords.length + 1) * width);
  for (let i = oldWords.length - 1; i >= 0; i--) {
    for (let j = newWords.length - 1; j >= 0; j--) {
      const cell = i * width + j;
      lengths[cell] = oldWords[i] === newWords[j] ? lengths[cell + width + 1] + 1 : Math.max(lengths[cell + width], lengths[cell + 1]);
    }
  }
  const [oldIndexes, newIndexes] = [new Set(), new Set()];
  for (let i = 0, j = 0; i < oldWords.length && j < newWords.length; ) {
    if (oldWords[i] === newWords[j]) {
      oldIndexes.add(i++);
      newIndexes.add(j++);
    } else if (lengths[(i + 1) * width + j] >= lengths[i * width + j + 1]) i++;
    else j++;
  }
  return [oldIndexes, newIndexes];
}

// Returns `[isChanged, length]` runs. Whitespace between two changed words is part of their run.
function buildRuns(words, sharedIndexes) {
  const isChanged = (index) => index in words && !sharedIndexes.has(index);
  const runs = [];
  words.forEach((word, index) => {
    const isMarked = isChanged(index) || (!word.trim() && isChanged(index - 1) && isChanged(index + 1));
    if (runs.at(-1)?.[0] === isMarked) runs.at(-1)[1] += word.length;
    else runs.push([isMarked, word.length]);
  });
  return runs;
}

// Sets `wordRuns` on the rows of each similar pair.
export function markChangedWords(rows) {
  for (const [removed, added] of pairRows(rows)) {
    if (!removed || !added || removed === added) continue;
    const [oldWords, newWords] = [removed, added].map((row) => row.text.match(WORD) ?? []);
    if (oldWords.length * newWords.length > MAX_TABLE_SIZE) continue;
    const [oldIndexes, newIndexes] = findSharedWords(oldWords, newWords);
    const measureWords = (words) => words.join("").replace(/\s/g, "").length;
    const sharedLength = measureWords(oldWords.filter((_, index) => oldIndexes.has(index)));
    if (2 * sharedLength < MIN_SHARED_RATIO * (measureWords(oldWords) + measureWords(newWords))) continue;
    removed.wordRuns = buildRuns(oldWords, oldIndexes);
    added.wordRuns = buildRuns(newWords, newIndexes);
  }
}
