// The live list of objects, which every page shares.

import { useMemo, useRef, useState } from "preact/hooks";
import { type Failure, useLive } from "../api";
import type { State, Summary } from "../types";
import { STATES } from "../ui";

const NAMESPACES = "nigari.namespaces";
const RANK = Object.fromEntries(Object.keys(STATES).map((state, rank) => [state, rank])) as Record<
  State,
  number
>;

interface Message {
  /** Begins a connection. Null for the whole cluster. */
  namespaces?: string[] | null;
  objects?: Record<string, Summary | null>;
  complete?: boolean;
}

interface Standing {
  byId: Map<string, Summary>;
  namespaces?: string[] | null;
  complete?: boolean;
  isOld?: boolean;
}

export interface Fleet {
  /** What needs a person comes first. */
  objects: Summary[];
  isComplete: boolean;
  namespaces: string[] | null;
  /** Why it may be out of date. */
  trouble?: string;
  refusal?: Failure;
  addNamespace(name: string): void;
}

export function useFleet(home: string | null): Fleet {
  const [added, setAdded] = useState(localStorage.getItem(NAMESPACES) ?? "");
  const [standing, setStanding] = useState<Standing>({ byId: new Map() });
  // After a drop, the old list stays on the screen until the new one is whole.
  const arriving = useRef<{ byId: Map<string, Summary>; namespaces: string[] | null }>({
    byId: new Map(),
    namespaces: null,
  });
  const loss = useLive<Message>(
    `fleet?namespaces=${encodeURIComponent(`${home ?? ""},${added}`)}`,
    (message) => {
      if (message.namespaces !== undefined)
        arriving.current = { byId: new Map(), namespaces: message.namespaces };
      for (const [id, summary] of Object.entries(message.objects ?? {})) {
        if (summary) arriving.current.byId.set(id, summary);
        else arriving.current.byId.delete(id);
      }
      const { complete } = message;
      setStanding((old) =>
        complete || !old.complete ? { ...arriving.current, complete } : { ...old, isOld: true },
      );
    },
  );
  const objects = useMemo(
    () => [...standing.byId.values()].sort((a, b) => RANK[a.state] - RANK[b.state] || (a.id < b.id ? -1 : 1)),
    [standing],
  );
  return {
    objects,
    isComplete: standing.complete === true,
    namespaces: standing.namespaces ?? null,
    trouble: loss?.message ?? (standing.isOld ? "The list is being read again" : undefined),
    refusal: loss?.isFinal ? loss : undefined,
    addNamespace(name) {
      const all = [...new Set([...added.split(","), name])].filter(Boolean).join(",");
      localStorage.setItem(NAMESPACES, all);
      setAdded(all);
    },
  };
}

/** Every word must occur in the name, the message or the revision. */
export function matcher(search: string): (summary: Summary) => boolean {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return ({ id, message, revision }) =>
    words.every(
      (word) => id.includes(word) || message.toLowerCase().includes(word) || revision?.includes(word),
    );
}

export function linkTo({ id, state }: Summary): string {
  return `/objects/${id}${state === "approval" || state === "planned" ? "/plan" : ""}`;
}
