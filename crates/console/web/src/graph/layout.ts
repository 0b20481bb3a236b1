// Where the boxes and arrows of a group of objects go.

import { Graph, layout, type Point } from "@dagrejs/dagre";
import { nameOf, namespaceOf } from "../fleet/store";

/** The names are set in a monospaced font, and these are its measures. */
export const LINE = 17;
export const PADDING = 12;
const LETTER = 7.9;
const MIN_LETTERS = 16;
const MAX_LETTERS = 32;
/** Past this many boxes and arrows, fewer crossings are not worth their time. */
const CAREFUL_UP_TO = 400;

export interface Box {
  id: string;
  /** The whole name. */
  name: string[];
  namespace: string[];
  left: number;
  top: number;
  width: number;
  height: number;
}

export interface Arrow {
  from: string;
  to: string;
  path: string;
}

export interface Picture {
  width: number;
  height: number;
  boxes: Box[];
  arrows: Arrow[];
}

/** Breaks after a dash or a dot where it can. */
function wrapped(name: string): string[] {
  return (
    name.match(new RegExp(`.{1,${MAX_LETTERS}}$|.{1,${MAX_LETTERS - 1}}[-.]|.{${MAX_LETTERS}}`, "g")) ?? []
  );
}

/** A smooth line that is drawn towards each point, with an arrowhead at the last. */
function through(points: Point[]): string {
  const at = ({ x, y }: Point) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const [first = { x: 0, y: 0 }, ...rest] = points;
  const [before = first, last = first] = points.slice(-2);
  const bends = rest.slice(0, -1).map((point, place) => {
    const next = rest[place + 1] ?? last;
    return `Q${at(point)} ${at({ x: (point.x + next.x) / 2, y: (point.y + next.y) / 2 })}`;
  });
  const angle = Math.atan2(last.y - before.y, last.x - before.x);
  const barb = (turn: number) =>
    at({ x: last.x - 8 * Math.cos(angle + turn), y: last.y - 8 * Math.sin(angle + turn) });
  return `M${at(first)}${bends.join("")}L${at(last)}M${barb(0.5)}L${at(last)}L${barb(-0.5)}`;
}

export function draw(ids: string[], edges: [string, string][]): Picture {
  const isLarge = ids.length + edges.length > CAREFUL_UP_TO;
  const graph = new Graph().setGraph({
    rankdir: "LR",
    ranker: isLarge ? "tight-tree" : "network-simplex",
    nodesep: 18,
    edgesep: 14,
    ranksep: 72,
    marginx: 20,
    marginy: 20,
  });
  const sized = ids.map((id) => {
    const [name, namespace] = [wrapped(nameOf(id)), wrapped(namespaceOf(id))];
    const letters = Math.max(MIN_LETTERS, ...[...name, ...namespace].map((line) => line.length));
    const size = {
      width: Math.ceil(letters * LETTER) + 2 * PADDING,
      height: (name.length + namespace.length + 1) * LINE + PADDING + 4,
    };
    graph.setNode(id, { ...size });
    return { id, name, namespace, ...size };
  });
  for (const [from, to] of edges) if (from !== to) graph.setEdge(from, to, {});
  layout(graph, { disableOptimalOrderHeuristic: isLarge });
  const boxes = sized.map((box) => {
    const { x, y } = graph.node(box.id);
    return { ...box, left: x - box.width / 2, top: y - box.height / 2 };
  });
  const route = (from: string, to: string): Point[] => {
    if (from !== to) return graph.edge(from, to).points;
    // An object that names itself gets a loop, within the gap above it.
    const [x, y] = [graph.node(from).x, graph.node(from).y - graph.node(from).height / 2];
    return [
      { x: x + 16, y },
      { x: x + 16, y: y - 15 },
      { x: x - 16, y: y - 15 },
      { x: x - 16, y },
    ];
  };
  const { width = 0, height = 0 } = graph.graph();
  return {
    width,
    height,
    boxes,
    arrows: edges.map(([from, to]) => ({ from, to, path: through(route(from, to)) })),
  };
}
