// How one value changes: on a line, by line, or by structure.

import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { Attribute, Shown } from "../types";
import { byLine, type Line, linesOf } from "./lines";
import { byStructure, documentOf, isReordered } from "./structure";

const TONES: Partial<Record<Line["sign"], string>> = {
  "+": "create",
  "−": "delete",
  "~": "update",
  "…": "read",
};

export interface Comparison {
  lines: Line[];
  /** Present if `lines` compares by structure. */
  structure?: { format: string; asText: () => Line[] };
  remark?: string;
}

/** Undefined for values that read best side by side. */
function compare(before?: Shown, after?: Shown): Comparison | undefined {
  if (typeof before === "string" || typeof after === "string") return undefined;
  const [one, other] = [before ? linesOf(before.known) : [], after ? linesOf(after.known) : []];
  if (!one || !other) return undefined;
  const asText = () => byLine(one, other);
  const [old, next] = [before && documentOf(before.known), after && documentOf(after.known)];
  const format = (next ?? old)?.format;
  // YAML that only comes or goes reads best as it was written.
  const areAlike =
    before && after ? old?.format === next?.format && old?.comments === next?.comments : format === "JSON";
  if (format && areAlike && !(format === "YAML" && isReordered(old?.tree, next?.tree))) {
    const lines = byStructure(old, next);
    if (lines.length > 0) return { lines, structure: { format, asText } };
    // Readers of YAML differ too much for anybody to promise that.
    const remark = format === "JSON" ? "The JSON means the same, and is only written differently" : undefined;
    return { lines: asText(), remark };
  }
  return one.length > 1 || other.length > 1 ? { lines: asText() } : undefined;
}

export function useComparison({ before, after }: Attribute): Comparison | undefined {
  return useMemo(() => compare(before, after), [before, after]);
}

export function SideBySide({ attribute: { before, after } }: { attribute: Attribute }): JSX.Element {
  const shown = (value: Shown) =>
    typeof value === "object" ? (
      value.known
    ) : (
      <span class="mark">{value === "unknown" ? "known after apply" : "sensitive"}</span>
    );
  return (
    <>
      {before && <del>{shown(before)}</del>}
      {before && after && <span class="arrow">→</span>}
      {after && <ins>{shown(after)}</ins>}
    </>
  );
}

export function Compared({
  comparison: { lines, structure, remark },
}: {
  comparison: Comparison;
}): JSX.Element {
  const [asText, setAsText] = useState(false);
  return (
    <>
      <div class="lines">
        {(structure && asText ? structure.asText() : lines).map(({ sign, depth, text }, place) => (
          <div key={place} class={TONES[sign]} style={{ paddingLeft: `${2.5 + 2 * depth}ch` }}>
            <span class="sign">{sign}</span>
            {text}
          </div>
        ))}
      </div>
      {remark && <p class="hint">{remark}.</p>}
      {structure && (
        <button type="button" class="quiet" onClick={() => setAsText(!asText)}>
          {asText ? `Compare as ${structure.format}` : `${structure.format}, by structure. Compare as text`}
        </button>
      )}
    </>
  );
}
