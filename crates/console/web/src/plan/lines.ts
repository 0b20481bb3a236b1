// Comparing two texts by line.

import { diffArrays } from "diff";

export interface Line {
  /** Empty for a line that stays, and `…` for a remark on what is left out. */
  sign: "+" | "−" | "~" | "" | "…";
  depth: number;
  text: string;
}

const CONTEXT_LINES = 3;
/** Past this many differences, finding the fewest takes too long, and all is shown as replaced. */
const MAX_EDITS = 2000;

/** The runs of elements that go, come and stay. */
export function runs<T>(
  before: T[],
  after: T[],
  comparator?: (one: T, other: T) => boolean,
): { added?: boolean; removed?: boolean; value: T[] }[] {
  return (
    diffArrays(before, after, { comparator, maxEditLength: MAX_EDITS }) ?? [
      { removed: true, value: before },
      { added: true, value: after },
    ]
  );
}

/**
 * The lines of a string in JSON's notation, either end of which may have been cut off at a `…`. They keep
 * their escapes, so that what cannot be seen stays visible.
 */
export function linesOf(notation: string): string[] | undefined {
  if (!/^["…]/.test(notation)) return undefined;
  const inner = notation.replace(/^"|"$/g, "");
  return inner.replace(/\\./g, (pair) => (pair === "\\n" ? "\n" : pair)).split("\n");
}

/** A backslash stays doubled where it could be taken for the start of an escape. */
function readable(line: string): string {
  return line.replace(/\\(["\\])([utrbf]?)/g, (all, own, next) => (own === "\\" && next ? all : own + next));
}

export function byLine(before: string[], after: string[], depth = 0): Line[] {
  const endAlike = [before, after].every((side) => side.length === 0 || side.at(-1) === "");
  const parts = endAlike ? runs(before.slice(0, -1), after.slice(0, -1)) : runs(before, after);
  return parts.flatMap(({ added, removed, value }, place): Line[] => {
    const signed = (sign: Line["sign"], lines: string[]) =>
      lines.map((it) => ({ sign, depth, text: readable(it) }));
    if (added || removed)
      return signed(
        added ? "+" : "−",
        value.map((it) => it.replace(/ +$/, (blanks) => "·".repeat(blanks.length))),
      );
    const [head, tail] = [place > 0 ? CONTEXT_LINES : 0, place < parts.length - 1 ? CONTEXT_LINES : 0];
    const hidden = value.length - head - tail;
    if (hidden < 2) return signed("", value);
    const remark: Line = { sign: "…", depth, text: `${hidden} unchanged lines` };
    return [...signed("", value.slice(0, head)), remark, ...signed("", value.slice(value.length - tail))];
  });
}
