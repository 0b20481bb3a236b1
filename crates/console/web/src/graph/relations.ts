// Who depends on whom.

import { Graph, graphlib } from "@dagrejs/dagre";
import type { Summary } from "../types";

/** Each edge leads from a dependency to its dependant. Objects that have neither are left out. */
export function relate(objects: Summary[]): Graph {
  const graph = new Graph();
  // By name and not by state, so that the picture holds still while states change.
  const dependants = objects
    .filter(({ dependsOn }) => dependsOn.length > 0)
    .sort((a, b) => (a.id < b.id ? -1 : 1));
  for (const { id, dependsOn } of dependants) for (const other of dependsOn) graph.setEdge(other, id);
  return graph;
}

/** All that `next` leads to from `starts`, nearest first. A start is among them only if it is led to. */
export function reached(starts: string[], next: (id: string) => string[] | undefined): Set<string> {
  const found = new Set(starts.flatMap((id) => next(id) ?? []));
  for (const id of found) for (const other of next(id) ?? []) found.add(other);
  return found;
}

/** The objects that run again after a change to one of `ids`. */
export function downstream(graph: Graph, ids: string[]): Set<string> {
  return reached(ids, (id) => graph.successors(id));
}

export function upstream(graph: Graph, ids: string[]): Set<string> {
  return reached(ids, (id) => graph.predecessors(id));
}

/** Each of `ids` after all that it depends on, also by way of others. */
export function inOrder(graph: Graph, ids: string[]): string[] {
  const depths = new Map(ids.map((id) => [id, upstream(graph, [id]).size]));
  return ids.toSorted((a, b) => (depths.get(a) ?? 0) - (depths.get(b) ?? 0) || (a < b ? -1 : 1));
}

export function groups(graph: Graph): string[][] {
  return graphlib.alg.components(graph);
}

export function cycles(graph: Graph): string[][] {
  return graphlib.alg.findCycles(graph).map((members) => members.sort());
}
