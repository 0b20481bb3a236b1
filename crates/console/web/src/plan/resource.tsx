// One resource or output of a plan, with the attributes that change.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import type { Attribute, Entry } from "../types";
import { Notice } from "../ui";
import { Compared, SideBySide, useComparison } from "./value";

/** The engine's own, where it has one. */
export const SIGNS: Record<Entry["change"], string> = {
  delete: "−",
  replace: "−/+",
  forget: ".",
  update: "~",
  create: "+",
  import: "←",
  move: "→",
  invoke: "!",
  read: "<=",
  output: "=",
  drift: "≠",
};
const GRAVE: Entry["change"][] = ["delete", "replace", "forget"];

interface Props {
  entry: Entry;
  isOpen: boolean;
  /** What steps say about it. */
  notes: string[];
  /** Says where to read what is left out. */
  whole: ComponentChildren;
}

export function Resource({ entry, isOpen, notes, whole }: Props): JSX.Element {
  const [chosen, setOpen] = useState<boolean>();
  const open = chosen ?? (isOpen || notes.length > 0 || GRAVE.includes(entry.change));
  const forcing = entry.attributes.filter((it) => it.forcesReplacement).map((it) => it.path);
  const more = forcing.length > 3 ? ` and ${forcing.length - 3} more` : "";
  const cause = forcing.length > 0 && `Forced by ${forcing.slice(0, 3).join(", ")}${more}`;
  return (
    <details
      class={`card resource ${entry.change}`}
      open={open}
      onToggle={(event) => event.currentTarget.open !== open && setOpen(!open)}
    >
      <summary data-row>
        <span class="verb">
          <code>{entry.createBeforeDestroy ? "+/−" : SIGNS[entry.change]}</code> {entry.change}
        </span>
        <code>{entry.address}</code>
        <span class="hint">{[cause, entry.reason].filter(Boolean).join(". ")}</span>
      </summary>
      {notes.map((note, place) => (
        <Notice key={place} tone="drifted">
          {note}
        </Notice>
      ))}
      {open && entry.attributes.length > 0 && (
        <table>
          <tbody>
            {entry.attributes.map((attribute, place) => (
              // Masked paths can be equal, and a plan never changes.
              <Line key={place} attribute={attribute} whole={whole} />
            ))}
          </tbody>
        </table>
      )}
      {open && entry.omitted > 0 && (
        <p class="hint">
          {entry.omitted} more attributes change, which do not fit. {whole}
        </p>
      )}
    </details>
  );
}

function Line({ attribute, whole }: { attribute: Attribute; whole: ComponentChildren }): JSX.Element {
  const { path, before, after, forcesReplacement, note, cut } = attribute;
  const [sign, tone] = before && after ? ["~", "update"] : before ? ["−", "delete"] : ["+", "create"];
  const comparison = useComparison(attribute);
  return (
    <tr class={comparison && "tall"}>
      <th scope="row">
        <span class={`sign ${tone}`}>{sign}</span>
        {path || "value"}
      </th>
      <td>
        {!comparison && <SideBySide attribute={attribute} />}
        {forcesReplacement && <span class="mark forces">forces replacement</span>}
        {comparison && <Compared comparison={comparison} />}
        {note && <p class="hint">{note}.</p>}
        {cut && <p class="hint">This value is too long, and its end is cut off. {whole}</p>}
      </td>
    </tr>
  );
}
