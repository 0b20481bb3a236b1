import type { Graph } from "@dagrejs/dagre";
import type { JSX } from "preact";
import { useEffect, useMemo, useRef } from "preact/hooks";
import { Filters, isFiltered, matcher } from "../fleet/filters";
import { Blind, Reach } from "../fleet/reach";
import type { Fleet } from "../fleet/store";
import { useFirst } from "../lists";
import { useTitle, withParameter } from "../router";
import { counted, Empty, Loading, Notice } from "../ui";
import { Drawing } from "./drawing";
import { cycles, downstream, groups, inOrder, relate } from "./relations";

const MAX_NODES = 1500;
const FIRST_NAMES = 20;

/** The groups that have a wanted object, within the limit, and how many objects that leaves out. */
function choose(graph: Graph, isWanted: (id: string) => boolean): [string[][], number] {
  // Of a group that is too large, what is wanted and its neighbours.
  const isNear = (id: string) => isWanted(id) || (graph.neighbors(id) ?? []).some(isWanted);
  let [room, missing] = [MAX_NODES, 0];
  const drawn = groups(graph)
    .filter((group) => group.some(isWanted))
    .map((group) => {
      const part = (group.length > MAX_NODES ? group.filter(isNear) : group).slice(0, room);
      room -= part.length;
      missing += group.length - part.length;
      return part.sort();
    });
  return [drawn.filter((group) => group.length > 0), missing];
}

export function GraphPage({ fleet, query }: { fleet: Fleet; query: URLSearchParams }): JSX.Element {
  useTitle("Dependencies");
  const [{ byId, coverage }, chosen, wantsCopies] = [fleet, query.get("from") ?? "", query.has("copies")];
  // A list that is still arriving would be laid out again and again, with boxes that seem to be missing.
  const [graph, circles] = useMemo(() => {
    const graph = relate(
      fleet.objects.filter((it) => coverage.complete && (wantsCopies || it.pullRequest === null)),
    );
    return [graph, cycles(graph)];
  }, [fleet.objects, wantsCopies]);
  const [drawn, missing] = useMemo(() => {
    const matches = matcher(query);
    const [drawn, missing] = choose(graph, (id) => matches(byId.get(id) ?? { id }));
    const lacksChosen = missing > 0 && graph.hasNode(chosen) && !drawn.some((it) => it.includes(chosen));
    return lacksChosen ? choose(graph, (id) => id === chosen) : [drawn, missing];
  }, [graph, query]);
  const reach = downstream(graph, [chosen]);
  const cycleOf = new Map(circles.flatMap((members) => members.map((id) => [id, members] as const)));
  const marks = { byId, cycleOf, chosen, reach: new Set(chosen ? [chosen, ...reach] : []) };
  const shown = new Set(drawn.flat());
  return (
    <>
      <div class="heading">
        <div>
          <h1>Dependencies</h1>
          <p>An arrow leads to the object that runs later. Choose one to see what a change to it reaches.</p>
        </div>
        <Filters fleet={fleet} query={query} />
      </div>
      <Reach fleet={fleet} coverage={coverage} />
      {missing > 0 && (
        <Notice tone="drifted">{counted(missing, "more object")} did not fit. Filter to see them.</Notice>
      )}
      {circles
        .filter((members) => members.some((id) => shown.has(id)))
        .map((members) => (
          <Notice key={members[0]} tone="failed">
            A cycle, in which none can run: {members.join(", ")}. Remove a name from{" "}
            <code>spec.dependsOn</code>.
          </Notice>
        ))}
      {chosen && coverage.complete && <Chosen id={chosen} graph={graph} reach={reach} />}
      <div class="graphs">
        {drawn
          .toSorted((a, b) => Number(b.includes(chosen)) - Number(a.includes(chosen)))
          .map((ids) => (
            <Drawing key={ids[0]} ids={ids} graph={graph} marks={marks} />
          ))}
      </div>
      {!coverage.complete && <Loading />}
      {drawn.length === 0 && coverage.blind && <Blind kind="objects" />}
      {drawn.length === 0 && coverage.complete && !coverage.blind && (
        <Empty title={isFiltered(query) ? "Nothing matches" : "No object depends on another"}>
          <p>
            Objects are drawn here once one names another in <code>spec.dependsOn</code>.
          </p>
        </Empty>
      )}
    </>
  );
}

function Chosen({ id, graph, reach }: { id: string; graph: Graph; reach: Set<string> }): JSX.Element {
  const others = useMemo(
    () =>
      inOrder(
        graph,
        [...reach].filter((it) => it !== id),
      ),
    [graph, id],
  );
  const card = useRef<HTMLElement>(null);
  useEffect(() => void card.current?.scrollIntoView({ block: "nearest" }), [id]);
  const [named, more] = useFirst(others, FIRST_NAMES);
  return (
    <section class="card" aria-live="polite" ref={card}>
      <h2>
        A change to {id} reaches {others.length > 0 ? counted(others.length, "object") : "no other object"}
      </h2>
      <p class="names">
        {named.map((other) => (
          <a key={other} href={`/objects/${other}`}>
            {other}
          </a>
        ))}
      </p>
      <div class="buttons">
        <a class="button" href={`/objects/${id}`}>
          Open {id}
        </a>
        {more}
        <a class="button" href={withParameter("from", "")}>
          Clear
        </a>
      </div>
    </section>
  );
}
