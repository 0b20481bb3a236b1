import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { useKeys } from "../keys";
import { setParameter, useTitle } from "../router";
import type { State, Summary } from "../types";
import {
  Ago,
  Badge,
  Counts,
  Empty,
  Loading,
  Notice,
  Refusal,
  Search,
  STATES,
  shorten,
  submitted,
} from "../ui";
import { type Fleet, linkTo, matcher } from "./store";

const ROW_PIXELS = 56;
const SPARE_ROWS = 12;
const ALWAYS_SHOWN: State[] = ["approval", "failed", "drifted", "running", "ready"];
const NEEDS_A_PERSON: State[] = ["approval", "locked", "failed", "drifted"];

export function FleetPage({ fleet, query }: { fleet: Fleet; query: URLSearchParams }): JSX.Element {
  const [search, chosen] = [query.get("q") ?? "", query.get("state") ?? ""];
  const found = useMemo(() => fleet.objects.filter(matcher(search)), [fleet.objects, search]);
  const shown = useMemo(
    () => (chosen ? found.filter(({ state }) => state === chosen) : found),
    [found, chosen],
  );
  const tally = new Map<State, number>();
  for (const { state } of found) tally.set(state, (tally.get(state) ?? 0) + 1);
  const needy = fleet.objects.filter(({ state }) => NEEDS_A_PERSON.includes(state)).length;
  useTitle(needy ? `(${needy}) Fleet` : "Fleet");
  if (fleet.refusal) return <Refusal failure={fleet.refusal} />;

  const total = fleet.objects.length;
  const states = (Object.keys(STATES) as State[]).filter(
    (state) => tally.has(state) || state === chosen || ALWAYS_SHOWN.includes(state),
  );
  return (
    <>
      <div class="heading">
        <div>
          <h1>Fleet</h1>
          <p>
            {total.toLocaleString()} {total === 1 ? "object" : "objects"}
            {fleet.isComplete
              ? ` · ${needy ? needy.toLocaleString() : "none"} waiting for a person`
              : " so far"}
          </p>
        </div>
        <Search value={search} />
      </div>
      {fleet.trouble && <Notice tone="waiting">{fleet.trouble}. What you see may be out of date.</Notice>}
      <div class="tiles">
        {states.map((state) => (
          <button
            type="button"
            key={state}
            class={`tile ${tally.has(state) ? state : "suspended"}`}
            aria-pressed={state === chosen}
            onClick={() => setParameter("state", state === chosen ? "" : state)}
          >
            <strong>{(tally.get(state) ?? 0).toLocaleString()}</strong>
            {STATES[state]}
          </button>
        ))}
      </div>
      {shown.length > 0 ? <Rows key={`${chosen} ${search}`} objects={shown} /> : <Nothing fleet={fleet} />}
      {fleet.namespaces && (
        <form class="scope" onSubmit={(event) => fleet.addNamespace(submitted(event).namespace ?? "")}>
          <span>You can list: {fleet.namespaces.join(", ") || "no namespace that is known here"}</span>
          <input name="namespace" aria-label="Another namespace" placeholder="Another namespace" required />
          <button type="submit">Add</button>
        </form>
      )}
    </>
  );
}

function Nothing({ fleet }: { fleet: Fleet }): JSX.Element {
  if (!fleet.isComplete) return <Loading />;
  if (fleet.objects.length > 0)
    return (
      <Empty title="Nothing matches">
        <a href="/">Show all objects</a>
      </Empty>
    );
  return (
    <Empty title="No Terraform objects yet">
      <p>One appears here as soon as it exists:</p>
      <pre>nigari create network --git URL --path envs/prod</pre>
    </Empty>
  );
}

/** Only the rows in view exist. */
function Rows({ objects }: { objects: Summary[] }): JSX.Element {
  const list = useRef<HTMLDivElement>(null);
  const [top, setTop] = useState(0);
  // By id, since rows move when their state changes.
  const [selected, setSelected] = useState("");
  useKeys((key) => {
    const step = { j: 1, k: -1 }[key];
    const place = objects.findIndex(({ id }) => id === selected) + (step ?? 0);
    const next = step && objects[place];
    if (!next || !list.current) return false;
    const { scrollTop, clientHeight } = list.current;
    list.current.scrollTop = Math.min(
      Math.max(scrollTop, (place + 1) * ROW_PIXELS - clientHeight),
      place * ROW_PIXELS,
    );
    setTop(list.current.scrollTop);
    setSelected(next.id);
    return true;
  });
  useEffect(() => {
    if (selected) list.current?.querySelector<HTMLElement>(".selected")?.focus({ preventScroll: true });
  }, [selected]);
  const first = Math.max(0, Math.floor(top / ROW_PIXELS) - SPARE_ROWS);
  const visible = objects.slice(first, first + Math.ceil(innerHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
  return (
    <div class="rows card" ref={list} onScroll={(event) => setTop(event.currentTarget.scrollTop)}>
      <ul style={{ height: `${objects.length * ROW_PIXELS}px`, paddingTop: `${first * ROW_PIXELS}px` }}>
        {visible.map((object) => (
          <li key={object.id}>
            <a class={`row ${object.id === selected ? "selected" : ""}`} href={linkTo(object)}>
              <span>
                <Badge state={object.state} />
              </span>
              <span class="name">
                <strong>{object.id.split("/")[1]}</strong>
                <small>
                  {object.id.split("/")[0]}
                  {object.pullRequest && ` · pull request ${object.pullRequest}`}
                </small>
              </span>
              <span class="message">{shorten(object.message)}</span>
              <span>
                <Counts changes={object.changes} />
              </span>
              <code>{shorten(object.revision)}</code>
              <Ago time={object.since} />
            </a>
          </li>
        ))}
      </ul>
    </div>
  );
}
