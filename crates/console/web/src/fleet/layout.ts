// Places objects in columns, each to the right of what it depends on.

import type { Summary } from "../types";

export interface Node {
  id: string;
  /** Absent for a dependency that does not exist, or that the person may not see. */
  summary?: Summary;
  dependencies: Node[];
  dependants: Node[];
  column: number;
  row: number;
}

/** The groups of objects that are joined by dependencies. */
export function groups(objects: Summary[]): Node[][] {
  const [known, nodes] = [new Map(objects.map((it) => [it.id, it])), new Map<string, Node>()];
  const node = (id: string): Node => {
    const found = nodes.get(id) ?? {
      id,
      summary: known.get(id),
      dependencies: [],
      dependants: [],
      column: 0,
      row: 0,
    };
    nodes.set(id, found);
    return found;
  };
  for (const { id, dependsOn } of objects) {
    for (const other of dependsOn) {
      node(id).dependencies.push(node(other));
      node(other).dependants.push(node(id));
    }
  }
  // By name and not by state, so that the picture holds still while states change.
  const unplaced = new Set([...nodes.values()].sort(byId));
  const found: Node[][] = [];
  for (const start of unplaced) {
    const group = new Set([start]);
    for (const member of group) {
      unplaced.delete(member);
      for (const other of [...member.dependencies, ...member.dependants]) group.add(other);
    }
    found.push([...group].sort(byId));
  }
  return found;
}

function byId(one: Node, other: Node): number {
  return one.id < other.id ? -1 : 1;
}

/** Sets each node's column and row, and returns the number of rows. */
export function place(group: Node[]): number {
  const left = new Set(group);
  let rows = 0;
  for (let column = 0; left.size > 0; column++) {
    const free = [...left].filter((node) => !node.dependencies.some((other) => left.has(other)));
    // In a cycle none is free, and one has to go first.
    const next = free.length > 0 ? free : [...left].slice(0, 1);
    const pull = ({ dependencies }: Node) =>
      dependencies.reduce((sum, { row }) => sum + row, 0) / (dependencies.length || 1);
    next.sort((one, other) => pull(one) - pull(other));
    next.forEach((node, row) => {
      Object.assign(node, { column, row });
      left.delete(node);
    });
    rows = Math.max(rows, next.length);
  }
  return rows;
}
