// The live lists of objects and sets, and the inbox, which every page shares.

import { useMemo, useRef, useState } from "preact/hooks";
import { useLive } from "../api";
import type { SetSummary } from "../sets/types";
import type { State, Summary } from "../types";
import { STATES } from "../ui";

const NAMESPACES = "nigari.namespaces";
const RANK = Object.fromEntries(Object.keys(STATES).map((state, rank) => [state, rank])) as Record<
  State,
  number
>;

/** How much of the cluster a list holds. */
export interface Coverage {
  /** Those that could be listed. Null for the whole cluster. */
  namespaces: string[] | null;
  /** By namespace. The whole cluster has the empty name. */
  problems: Record<string, string>;
  /** Whether there are more namespaces than were tried. */
  cut: boolean;
  /** Whether the console was started for one namespace, so that none can be added. */
  fixed?: boolean;
  /** Whether nothing could be listed, so that an empty list says nothing about the cluster. */
  blind?: boolean;
  complete: boolean;
}

export interface Item {
  matter: "doubt" | "plan" | "stage";
  turn: "mine" | "decided" | "others";
  namespace: string;
  name: string;
  /** The plan's id, the stage's name, or the run that was cut off. */
  subject: string;
  why: string;
}

interface News<T> {
  /** Null for one that has gone. */
  rows: Record<string, T | null>;
  coverage: Coverage;
}

interface Message {
  begins?: boolean;
  objects?: News<Summary>;
  sets?: News<SetSummary>;
  inbox?: Item[];
  inboxProblem?: string;
}

export interface Listing<T> {
  byId: Map<string, T>;
  coverage: Coverage;
  /** Whether it is from before a drop. */
  isOld?: boolean;
}

export interface Fleet extends Listing<Summary> {
  /** What needs a person comes first. Pull requests' copies are among them. */
  objects: Summary[];
  sets: Listing<SetSummary>;
  inbox?: Item[];
  /** Why that alone may be out of date. */
  inboxTrouble?: string;
  /** Why it may be out of date. */
  trouble?: string;
  /** The namespaces that the person has added. */
  added: string[];
  setAdded(names: string[]): void;
}

function useListing<T>(): [Listing<T>, (news: News<T> | "begins") => void] {
  const [listing, setListing] = useState<Listing<T>>({
    byId: new Map(),
    coverage: { namespaces: null, problems: {}, cut: false, complete: false },
  });
  const arriving = useRef(new Map<string, T>());
  const take = (news: News<T> | "begins") => {
    if (news === "begins") {
      arriving.current = new Map();
      return setListing((old) => ({ ...old, isOld: old.coverage.complete }));
    }
    const [byId, { rows, coverage }] = [arriving.current, news];
    for (const [id, row] of Object.entries(rows)) {
      if (row) byId.set(id, row);
      else byId.delete(id);
    }
    // After a drop, the old list stays on the screen until the new one is whole.
    setListing((old) => (coverage.complete || !old.isOld ? { byId, coverage } : old));
  };
  return [listing, take];
}

export function useFleet(home: string | null): Fleet {
  const [added, setAdded] = useState(
    () => localStorage.getItem(NAMESPACES)?.split(",").filter(Boolean) ?? [],
  );
  const [listing, takeObjects] = useListing<Summary>();
  const [sets, takeSets] = useListing<SetSummary>();
  const [inbox, setInbox] = useState<Item[]>();
  const [inboxTrouble, setInboxTrouble] = useState<string>();
  const loss = useLive<Message>(
    `fleet?namespaces=${encodeURIComponent([home ?? "", ...added].join(","))}`,
    (message) => {
      if (message.begins || message.objects) takeObjects(message.objects ?? "begins");
      if (message.begins || message.sets) takeSets(message.sets ?? "begins");
      if (message.inbox) setInbox(message.inbox);
      if (message.begins || message.inbox || message.inboxProblem)
        setInboxTrouble(message.begins ? "It is being read again" : message.inboxProblem);
    },
  );
  const objects = useMemo(
    () => [...listing.byId.values()].sort((a, b) => RANK[a.state] - RANK[b.state] || (a.id < b.id ? -1 : 1)),
    [listing],
  );
  return {
    ...listing,
    objects,
    sets,
    inbox,
    inboxTrouble,
    trouble: loss?.message ?? (listing.isOld || sets.isOld ? "The list is being read again" : undefined),
    added,
    setAdded(names) {
      const distinct = [...new Set(names)].filter(Boolean);
      localStorage.setItem(NAMESPACES, distinct.join(","));
      setAdded(distinct);
    },
  };
}

export function linkTo({ id, state, need }: Summary): string {
  return `/objects/${id}${state === "approval" || state === "planned" || need === "denied" ? "/plan" : ""}`;
}

export function idOf({ namespace, name }: Item): string {
  return `${namespace}/${name}`;
}

export function namespaceOf(id: string): string {
  return id.slice(0, id.indexOf("/"));
}

export function nameOf(id: string): string {
  return id.slice(id.indexOf("/") + 1);
}
