import type { JSX } from "preact";
import type { Need, Summary } from "../types";
import { Badge, STATES } from "../ui";

/** The needs that their state's name would not describe. */
const NEEDS: Partial<Record<Need, string>> = {
  deletion: "Stuck deleting",
  cancelled: "Cancelled",
  dependency: "Bad dependency",
  denied: "Plan refused",
};

export function standing({ state, need }: Summary): string {
  return (need && NEEDS[need]) ?? STATES[state];
}

export function Standing({ of }: { of: Summary }): JSX.Element {
  return <Badge state={of.state}>{standing(of)}</Badge>;
}
