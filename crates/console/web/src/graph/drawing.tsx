import type { Graph } from "@dagrejs/dagre";
import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { standing } from "../fleet/standing";
import { Scroller } from "../lists";
import { withParameter } from "../router";
import type { Summary } from "../types";
import { type Box, draw, LINE, PADDING } from "./layout";

export interface Marks {
  byId: Map<string, Summary>;
  /** The cycle that each object is in, if any. */
  cycleOf: Map<string, string[]>;
  chosen: string;
  /** The chosen object and those that a change to it reaches. Empty if none is chosen. */
  reach: Set<string>;
}

export function Drawing({ ids, graph, marks }: { ids: string[]; graph: Graph; marks: Marks }): JSX.Element {
  const members = new Set(ids);
  const edges = ids.flatMap((to) =>
    (graph.predecessors(to) ?? [])
      .filter((from) => members.has(from))
      .map((from): [string, string] => [from, to]),
  );
  // Laying out is slow, and states change far more often than dependencies do.
  const { width, height, boxes, arrows } = useMemo(() => draw(ids, edges), [`${ids} ${edges}`]);
  const { cycleOf, reach, chosen } = marks;
  const picture = useRef<SVGSVGElement>(null);
  useLayoutEffect(() => {
    const box = boxes.find(({ id }) => id === chosen) ?? boxes.reduce((a, b) => (b.left < a.left ? b : a));
    const frame = picture.current?.parentElement;
    if (!frame) return;
    const [left, top] = [box.left - frame.scrollLeft, box.top - frame.scrollTop];
    if (left < 0 || left + box.width > frame.clientWidth || top < 0 || top + box.height > frame.clientHeight)
      frame.scrollTo(box.left - 20, box.top - frame.clientHeight / 2);
  }, [chosen]);
  return (
    <Scroller class="card graph" label={`The objects that are joined to ${ids[0]}`}>
      {/* biome-ignore lint/a11y/noSvgWithoutTitle: its frame has the label, and a title would pop up everywhere */}
      <svg width={width} height={height} ref={picture} class={reach.size > 0 ? "narrowed" : ""}>
        <g class="edges">
          {arrows.map(({ from, to, path }) => {
            const isCyclic = cycleOf.has(from) && cycleOf.get(from) === cycleOf.get(to);
            return (
              <path
                key={`${from} ${to}`}
                d={path}
                class={`${isCyclic ? "cycle" : ""} ${reach.has(from) ? "reached" : ""}`}
              >
                <title>{`${to} depends on ${from}`}</title>
              </path>
            );
          })}
        </g>
        {boxes.map((box) => (
          <Node key={box.id} box={box} marks={marks} />
        ))}
      </svg>
    </Scroller>
  );
}

function Node({ box, marks }: { box: Box; marks: Marks }): JSX.Element {
  const { id, name, namespace, left, top, width, height } = box;
  const summary = marks.byId.get(id);
  const state = marks.cycleOf.has(id) ? "↻ In a cycle" : summary ? standing(summary) : "Not found";
  const lines = [...name.map((it) => [it, ""]), ...namespace.map((it) => [it, "place"]), [state, "detail"]];
  return (
    <a
      href={withParameter("from", id === marks.chosen ? "" : id)}
      class={`node ${summary?.state ?? "missing"} ${marks.reach.has(id) ? "reached" : ""}`}
      aria-current={id === marks.chosen ? "true" : undefined}
      data-row
    >
      <title>{`${id}: ${summary?.message ?? "it does not exist, or you may not see it"}`}</title>
      <rect x={left} y={top} width={width} height={height} rx="8" />
      {lines.map(([text, kind], place) => (
        <text key={place} x={left + PADDING} y={top + 4 + (place + 1) * LINE} class={kind}>
          {text}
        </text>
      ))}
    </a>
  );
}
