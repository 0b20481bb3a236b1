// A plan's resources, and the filters for them.

import type { ComponentChildren, JSX } from "preact";
import { useMemo } from "preact/hooks";
import { hasWords } from "../fleet/filters";
import { useFirst } from "../lists";
import { chooseParameter } from "../router";
import type { Entry, Shown } from "../types";
import { Choice, counted, Search } from "../ui";
import { Resource, SIGNS } from "./resource";

const FIRST_ENTRIES = 100;
/** Beyond this many resources, only the destructive ones start out open. */
const ALL_OPEN = 12;
const ROOT = "The root module";
const KEY = /\[(?:"(?:\\.|[^"\\])*"|\d+)\]/g;

interface Props {
  entries?: Entry[];
  /** What steps say, by address. */
  notes: Map<string, string[]>;
  whole: ComponentChildren;
  query: URLSearchParams;
}

/** The modules that an address is in, from the outermost, without their keys. */
function modulesOf(address: string): string[] {
  const calls = /^(?:module\.[^.]+\.)+/.exec(address.replace(KEY, ""))?.[0].match(/module\.[^.]+/g);
  return calls?.map((_, place) => calls.slice(0, place + 1).join(".")) ?? [ROOT];
}

function textOf({ address, reason, attributes }: Entry): string {
  const known = (value?: Shown) => (typeof value === "object" ? value.known : "");
  return [
    address,
    reason,
    ...attributes.map((it) => `${it.path} ${known(it.before)} ${known(it.after)}`),
  ].join(" ");
}

export function isNarrowed(query: URLSearchParams): boolean {
  return ["q", "action", "module"].some((name) => query.get(name));
}

export function Changes({ entries, notes, whole, query }: Props): JSX.Element {
  const [search, action, module] = [query.get("q") ?? "", query.get("action"), query.get("module")];
  const [all, modules] = useMemo(() => {
    const all = (entries ?? []).map((entry, place) => ({
      entry,
      place,
      text: textOf(entry),
      modules: modulesOf(entry.address),
    }));
    return [all, [...new Set(all.flatMap((it) => it.modules))].sort()];
  }, [entries]);
  const found = useMemo(() => {
    const isFound = hasWords(search);
    return all.filter((it) => (!module || it.modules.includes(module)) && isFound(it.text));
  }, [all, search, module]);
  const chosen = found.filter(({ entry }) => !action || entry.change === action);
  const [shown, more] = useFirst(chosen, FIRST_ENTRIES);
  return (
    <>
      <search class="filters">
        <Search value={search} placeholder="Search addresses and values" />
        {(modules.length > 1 || module) && (
          <Choice name="module" label="Module" all="All modules" values={modules} query={query} />
        )}
        {[...new Set(all.map(({ entry }) => entry.change))].map((change) => (
          <button
            type="button"
            key={change}
            class={`chip ${change}`}
            aria-pressed={change === action}
            onClick={() => chooseParameter("action", change === action ? "" : change)}
          >
            <code>{SIGNS[change]}</code> {change}{" "}
            {found.filter(({ entry }) => entry.change === change).length}
          </button>
        ))}
      </search>
      {isNarrowed(query) && (
        <p class="hint" role="status">
          Your filters leave {chosen.length.toLocaleString("en")} of {counted(all.length, "change")}.
        </p>
      )}
      {shown.map(({ entry, place }) => (
        <Resource
          key={place}
          entry={entry}
          notes={notes.get(entry.address) ?? []}
          isOpen={chosen.length <= ALL_OPEN}
          whole={whole}
        />
      ))}
      {more}
    </>
  );
}
