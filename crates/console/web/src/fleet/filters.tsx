// Choosing objects by words, namespace and labels. The address holds the choice.

import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { chooseParameter } from "../router";
import type { Summary } from "../types";
import { Choice, Search } from "../ui";
import { type Fleet, namespaceOf } from "./store";

type Labels = Record<string, string>;

const TERM = /^(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([\w\s.,-]*)\))?$/;

/** The test for a selector as `kubectl -l` takes it, or undefined if it is none. */
function selector(text: string): ((labels: Labels) => boolean) | undefined {
  const tests: ((labels: Labels) => boolean)[] = [];
  for (const term of text.split(/,(?![^(]*\))/).filter((it) => it.trim())) {
    const [, not, key, comparison, value, membership, values] = TERM.exec(term.trim()) ?? [];
    const wanted = value === undefined ? values?.split(",").map((it) => it.trim()) : [value];
    if (!key || (not && wanted)) return undefined;
    const isNegated = not === "!" || comparison === "!=" || membership === "notin";
    tests.push(
      (labels) => isNegated !== (Object.hasOwn(labels, key) && (wanted?.includes(labels[key] ?? "") ?? true)),
    );
  }
  return (labels) => tests.every((test) => test(labels));
}

/** Whether a text has every word of `search`. */
export function hasWords(search: string): (text: string) => boolean {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (text) => {
    const lower = words.length > 0 ? text.toLowerCase() : "";
    return words.every((word) => lower.includes(word));
  };
}

export function isFiltered(query: URLSearchParams): boolean {
  return ["q", "namespace", "labels"].some((name) => query.get(name));
}

/** The test that the address asks for. Pull requests' copies pass it only on request. */
export function matcher(
  query: URLSearchParams,
): (object: Omit<Partial<Summary>, "id"> & { id: string }) => boolean {
  const [isFound, namespace] = [hasWords(query.get("q") ?? ""), query.get("namespace")];
  const [isSelected, wantsCopies] = [selector(query.get("labels") ?? ""), query.has("copies")];
  return ({ id, message = "", revision, labels = {}, pullRequest = null }) =>
    (wantsCopies || pullRequest === null) &&
    (!namespace || namespaceOf(id) === namespace) &&
    (isSelected?.(labels) ?? false) &&
    isFound(`${id} ${message} ${revision ?? ""}`);
}

export function Filters({ fleet, query }: { fleet: Fleet; query: URLSearchParams }): JSX.Element {
  const [namespaces, copies] = useMemo(
    () => [
      [...new Set(fleet.objects.map(({ id }) => namespaceOf(id)))].sort(),
      fleet.objects.filter(({ pullRequest }) => pullRequest !== null).length,
    ],
    [fleet.objects],
  );
  const labels = query.get("labels") ?? "";
  const isValid = selector(labels) !== undefined;
  return (
    <search class="filters">
      <Search value={query.get("q") ?? ""} />
      <Choice name="namespace" label="Namespace" all="All namespaces" values={namespaces} query={query} />
      <input
        name="labels"
        aria-label="Labels"
        aria-invalid={!isValid}
        placeholder="Labels: env=prod"
        autocapitalize="none"
        value={labels}
        onInput={(event) => chooseParameter("labels", event.currentTarget.value, true)}
      />
      {(copies > 0 || query.has("copies")) && (
        <label class="inline">
          <input
            type="checkbox"
            name="copies"
            checked={query.has("copies")}
            onChange={(event) => chooseParameter("copies", event.currentTarget.checked ? "1" : "")}
          />
          Show pull requests' copies ({copies})
        </label>
      )}
      {!isValid && (
        <p class="hint" role="status">
          That is no selector. Write one such as <code>env=prod,tier!=web</code> or{" "}
          <code>env in (dev,prod)</code>.
        </p>
      )}
    </search>
  );
}
