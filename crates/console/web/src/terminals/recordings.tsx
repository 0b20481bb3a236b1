// The recorded shells of a namespace: those that are open, and a search of all.

import type { JSX } from "preact";

import { Table } from "../lists";
import { usePolled } from "../polling";
import { go } from "../router";
import { Ago, Notice, submitted } from "../ui";
import { type RecordingSpec, rolesOf } from "./types";

const MAX_SHOWN = 200;
const REFRESH_MS = 4000;
const DAY_MS = 86_400_000;

interface Row {
  name: string;
  spec: RecordingSpec;
  isLive: boolean;
  line: string | null;
}

/** The address has days in the reader's own time zone, and the server takes moments. */
function searchOf(query: URLSearchParams): URLSearchParams {
  const search = new URLSearchParams();
  for (const name of ["user", "cluster", "text"])
    if (query.get(name)) search.set(name, query.get(name) ?? "");
  for (const [name, extra] of [
    ["since", 0],
    ["until", DAY_MS],
  ] as const) {
    const start = Date.parse(`${query.get(name)}T00:00`);
    if (start) search.set(name, new Date(start + extra).toISOString());
  }
  return search;
}

export function Recordings({
  namespace,
  query,
}: {
  namespace: string;
  query: URLSearchParams;
}): JSX.Element | null {
  const search = searchOf(query);
  // A search for text reads every recording, so it is not repeated.
  const { value, failure } = usePolled<Row[]>(
    `recordings/${namespace}?${search}`,
    search.has("text") ? null : REFRESH_MS,
  );
  if (!search.size && !failure && !value?.length) return null;
  const field = (
    name: string,
    label: string,
    kind: { type: "date" } | { type: "text" } = { type: "text" },
  ) => (
    <label>
      {label} <input name={name} {...kind} key={query.get(name)} defaultValue={query.get(name) ?? ""} />
    </label>
  );
  const shown = value?.toSorted((a, b) => Number(b.isLive) - Number(a.isLive)).slice(0, MAX_SHOWN) ?? [];
  return (
    <>
      <h2 class="section">
        Recordings{value && value.length > shown.length && `: ${shown.length} of ${value.length}`}
      </h2>
      {failure && (
        <Notice tone={failure.status === 403 ? "suspended" : "failed"}>
          {failure.status === 403 ? `Seeing them needs list on recordings in ${namespace}.` : failure.message}
        </Notice>
      )}
      {failure?.status !== 403 && (
        <form
          class="search-fields"
          aria-label="Search recordings"
          onSubmit={(event) => go(`/terminals/${namespace}?${new URLSearchParams(submitted(event))}`)}
        >
          {field("user", "Person")}
          {field("since", "From", { type: "date" })}
          {field("until", "To", { type: "date" })}
          {field("cluster", "Cluster")}
          {field("text", "Text")}
          <button type="submit">Search</button>
        </form>
      )}
      {value?.length === 0 && <p role="status">No recording matches.</p>}
      {shown.length > 0 && (
        <Table
          label="Recordings"
          columns={[
            "Shell",
            "Opened by",
            "Roles",
            "Opened",
            search.has("text") ? "First match" : "Kept until",
          ]}
        >
          {shown.map(({ name, spec, isLive, line }) => (
            <tr key={name}>
              <td>
                <a href={`/recordings/${namespace}/${name}`}>{spec.terminal}</a>{" "}
                {spec.truncated && <span class="mark">cut short</span>}{" "}
                {isLive && (
                  <a class="button" href={`/recordings/${namespace}/${name}/live`}>
                    Watch
                  </a>
                )}
              </td>
              <td>{spec.user}</td>
              <td>{rolesOf(spec)}</td>
              <td>
                <Ago time={spec.startedAt} />
              </td>
              <td>{line ? <code>{line}</code> : new Date(spec.expiresAt).toLocaleDateString()}</td>
            </tr>
          ))}
        </Table>
      )}
    </>
  );
}
