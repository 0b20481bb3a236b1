import type { State } from "../types";

export interface Pin {
  revision: string;
  sequence: number;
}

export interface Move {
  from?: Pin;
  to: Pin;
  at: string;
  promoter?: string;
  reason?: string;
  skipped?: boolean;
}

export interface Stage {
  name: string;
  pin?: Pin;
  offered?: Pin;
  members: number;
  ready: number;
  reason: string;
  message: string;
  history?: Move[];
}

export interface SetSummary {
  id: string;
  /** For each stage, the revision that going back leads to. */
  previous: (Pin | null)[];
  status: {
    conditions?: { type: string; reason: string; message: string }[];
    latest?: Pin;
    stages?: Stage[];
    errors?: string[];
  };
}

export interface Cell {
  namespace: string;
  name: string;
  revision: string;
  progress: "Failed" | "Waiting" | "Running" | "Ready";
  gone: boolean;
  message: string;
}

const OUTLOOKS: Record<string, [State, string]> = {
  Reconciled: ["ready", "Ready"],
  Progressing: ["running", "Rolling out"],
  Deleting: ["running", "Deleting"],
  Soaking: ["waiting", "Soaking"],
  MemberWaits: ["waiting", "Waiting"],
  Suspended: ["suspended", "Suspended"],
  AwaitingPromotion: ["approval", "Needs promotion"],
  MemberGone: ["approval", "Needs a decision"],
};

/** The tone and the words for the reason of a set or a stage. */
export function outlook(reason: string): [State, string] {
  return OUTLOOKS[reason] ?? ["failed", "Failed"];
}

export function readiness(set: SetSummary): { reason: string; message: string } {
  const unseen = { reason: "Progressing", message: "The manager has not seen it yet" };
  return set.status.conditions?.find((it) => it.type === "Ready") ?? unseen;
}
