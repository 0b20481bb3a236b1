import type { JSX } from "preact";
import { useMemo } from "preact/hooks";
import { Rows } from "../lists";
import { chooseParameter, useTitle } from "../router";
import type { State, Summary } from "../types";
import { Ago, Counts, counted, Empty, Loading, STATES, shorten } from "../ui";
import { Filters, matcher } from "./filters";
import { Blind, Reach } from "./reach";
import { Standing } from "./standing";
import { type Fleet, linkTo, nameOf, namespaceOf } from "./store";

const ALWAYS_SHOWN: State[] = ["approval", "failed", "drifted", "running", "ready"];

export function FleetPage({ fleet, query }: { fleet: Fleet; query: URLSearchParams }): JSX.Element {
  const chosen = query.get("state") ?? "";
  const found = useMemo(() => fleet.objects.filter(matcher(query)), [fleet.objects, query]);
  const shown = chosen ? found.filter(({ state }) => state === chosen) : found;
  const tally = new Map<State, number>();
  for (const { state } of found) tally.set(state, (tally.get(state) ?? 0) + 1);
  const needy = fleet.objects.filter(({ need }) => need).length;
  const total = fleet.objects.filter(({ pullRequest }) => pullRequest === null || query.has("copies")).length;
  useTitle(needy ? `(${needy}) Fleet` : "Fleet");

  const states = (Object.keys(STATES) as State[]).filter(
    (state) => tally.has(state) || state === chosen || ALWAYS_SHOWN.includes(state),
  );
  return (
    <>
      <div class="heading">
        <div>
          <h1>Fleet</h1>
          <p>
            {counted(total, "object")}
            {fleet.coverage.complete
              ? ` · ${needy ? needy.toLocaleString("en") : "none"} waiting for a person`
              : " so far"}
            {shown.length < total && ` · ${shown.length.toLocaleString("en")} shown`}
          </p>
        </div>
        <Filters fleet={fleet} query={query} />
      </div>
      <Reach fleet={fleet} coverage={fleet.coverage} />
      <div class="tiles">
        {states.map((state) => (
          <button
            type="button"
            key={state}
            class={`tile ${tally.has(state) ? state : "suspended"}`}
            aria-pressed={state === chosen}
            onClick={() => chooseParameter("state", state === chosen ? "" : state)}
          >
            <strong>{(tally.get(state) ?? 0).toLocaleString("en")}</strong>
            {STATES[state]}
          </button>
        ))}
      </div>
      {shown.length > 0 ? (
        <Rows items={shown}>{(object) => <Row object={object} />}</Rows>
      ) : (
        <Nothing fleet={fleet} total={total} />
      )}
    </>
  );
}

function Nothing({ fleet, total }: { fleet: Fleet; total: number }): JSX.Element {
  if (!fleet.coverage.complete) return <Loading />;
  if (total > 0)
    return (
      <Empty title="Nothing matches">
        <a href="/">Show all objects</a>
      </Empty>
    );
  if (fleet.coverage.blind) return <Blind kind="objects" />;
  return (
    <Empty
      title={
        fleet.coverage.namespaces ? "No Terraform objects in these namespaces" : "No Terraform objects yet"
      }
    >
      <p>One appears here as soon as it exists:</p>
      <pre>nigari create network --git URL --path envs/prod</pre>
    </Empty>
  );
}

function Row({ object }: { object: Summary }): JSX.Element {
  return (
    <a class="row" href={linkTo(object)} data-row>
      <span class="state">
        <Standing of={object} />
      </span>
      <span class="name" title={object.id}>
        <strong>{nameOf(object.id)}</strong>
        <small>
          {namespaceOf(object.id)}
          {object.pullRequest !== null && ` · pull request ${object.pullRequest}`}
        </small>
      </span>
      <span class="message">{shorten(object.message)}</span>
      <span class="sum">
        <Counts changes={object.plan?.changes} />
      </span>
      <code>{shorten(object.revision)}</code>
      <Ago time={object.since} />
    </a>
  );
}
