// Two texts, with the words that differ marked, and long stretches of equal lines folded.
import { h } from "./dom.js";

const MOST_PAIRS = 4_000_000; // past this, all between the first and last change is marked
const LINES_AROUND = 2;

const wordsOf = (text) => text.match(/[\p{L}\p{N}]+|./gsu) ?? [];

// Which words of each are not in their longest common subsequence.
function changed(a, b) {
  let [start, end] = [0, 0];
  const shortest = Math.min(a.length, b.length);
  while (start < shortest && a[start] === b[start]) start += 1;
  while (end < shortest - start && a.at(-1 - end) === b.at(-1 - end)) end += 1;
  const marks = [a, b].map((all) => all.map((_, at) => at >= start && at < all.length - end));
  const [rows, width] = [a.length - start - end, b.length - start - end + 1];
  if (rows * width > MOST_PAIRS) return marks;
  const common = new Uint16Array((rows + 1) * width);
  const at = (i, j) => common[i * width + j];
  const isSame = (i, j) => a[start + i] === b[start + j];
  for (let i = rows - 1; i >= 0; i--)
    for (let j = width - 2; j >= 0; j--)
      common[i * width + j] = isSame(i, j)
        ? at(i + 1, j + 1) + 1
        : Math.max(at(i + 1, j), at(i, j + 1));
  for (let [i, j] = [0, 0]; i < rows && j < width - 1;) {
    if (isSame(i, j)) marks[0][start + i++] = marks[1][start + j++] = false;
    else if (at(i + 1, j) >= at(i, j + 1)) i += 1;
    else j += 1;
  }
  return marks;
}

// Each line as its runs of marked and unmarked text.
function linesOf(words, marks) {
  const lines = [[]];
  for (const [index, word] of words.entries()) {
    const [line, isMarked] = [lines.at(-1), marks[index]];
    const text = word === "\n" && isMarked ? "↵" : word;
    if (text !== "\n" && line.at(-1)?.isMarked === isMarked) line.at(-1).text += text;
    else if (text !== "\n") line.push({ text, isMarked });
    if (word === "\n") lines.push([]);
  }
  return lines;
}

function draw(lines, tag) {
  const line = (runs) => [runs.map((run) => (run.isMarked ? h(tag, run.text) : run.text)), "\n"];
  const hasChange = lines.map((runs) => runs.some((run) => run.isMarked));
  // The first line stays too, since it says what the text is.
  const isNear = (index) =>
    index === 0 ||
    hasChange.slice(Math.max(0, index - LINES_AROUND), index + LINES_AROUND + 1).includes(true);
  const stretches = [];
  for (const [index, runs] of lines.entries()) {
    if (stretches.at(-1)?.isNear !== isNear(index))
      stretches.push({ isNear: isNear(index), lines: [] });
    stretches.at(-1).lines.push(runs);
  }
  return stretches.map(({ isNear, lines: own }) => {
    const text = h(".prose", own.map(line));
    if (isNear || own.length <= 2 * LINES_AROUND) return text;
    return h("details", h("summary", `${own.length} equal lines`), text);
  });
}

export function difference(first, second) {
  const words = [first, second].map(wordsOf);
  const marks = changed(...words);
  return ["del", "ins"].map((tag, side) => draw(linesOf(words[side], marks[side]), tag));
}
