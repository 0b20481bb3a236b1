// What the server sends.

export type State =
  | "approval"
  | "locked"
  | "failed"
  | "doubt"
  | "drifted"
  | "running"
  | "waiting"
  | "planned"
  | "suspended"
  | "ready";

export type Need =
  "doubt" | "locked" | "deletion" | "failed" | "cancelled" | "dependency" | "denied" | "approval" | "drift";

export interface Session {
  user: { name: string; cluster: string; namespace: string | null; only: string | null } | null;
  login: "local" | "token" | "oidc";
}

export interface Changes {
  add: number;
  change: number;
  destroy: number;
  import: number;
  forget: number;
  move: number;
  outputs: number;
}

export interface Summary {
  id: string;
  state: State;
  need: Need | null;
  message: string;
  revision: string | null;
  plan: { id: string; digest: string; changes: Changes } | null;
  since: string | null;
  labels: Record<string, string>;
  dependsOn: string[];
  pullRequest: string | null;
}

export interface Finding {
  by?: string;
  policy?: string;
  rule: string;
  effect: "warn" | "hold" | "deny";
  message: string;
  resources?: string[];
  more?: number;
}

export interface SavedPlan {
  id: string;
  digest: string;
  revision: string;
  engine: string;
  changes: Changes;
  findings?: Finding[];
  review?: Review;
}

export interface StepResult {
  name: string;
  policy?: string;
  when: string;
  failure?: string;
  summary?: string;
  findings?: { resource: string; message: string }[];
  more?: number;
  result?: string;
}

export interface Review {
  authors?: string[];
  steps?: StepResult[];
  approvers?: string[];
  reasons?: Objection[];
}

export interface Objection {
  user: string;
  reason: string;
}

export interface Tally {
  policy?: string;
  count: number;
  groups?: string[];
  authors?: string[];
  approvers?: string[];
  uncounted?: Objection[];
}

export interface Condition {
  type: string;
  status: string;
  reason: string;
  message: string;
}

export interface RunSpec {
  trigger: string;
  revision: string;
  requestedBy?: string;
  plan?: string;
}

export interface Creation {
  address: string;
  started: boolean;
  finished: boolean;
  tainted?: boolean;
  id?: string;
}

export interface Details {
  summary: Summary;
  needs: { need: Need; why: string; command: string }[];
  blocker: { id: string; cause: string; why: string; command: string } | null;
  status: {
    conditions?: Condition[];
    plan?: {
      saved?: SavedPlan;
      lastApplied?: string;
      isDestroyPlan?: boolean;
      approvedBy?: string;
      holds?: { reason: string; message: string }[];
      quorum?: Tally[];
      rejection?: Objection;
      approvalProblem?: string;
    };
    activeRun?: { name: string; spec: RunSpec };
    lastRun?: { name: string; result: string; review?: Review };
    cutOffRun?: string;
    inDoubt?: Creation[];
    moreInDoubt?: number;
    lastAttemptedRevision?: string;
    lastAppliedRevision?: string;
    availableOutputs?: string[];
    inventory?: { entries: { n: string; t: string; id: string; address?: string }[] };
    state?: { backend: string; serial: number; resources: number };
  };
  source: string | null;
  path: string | null;
  workspace: string | null;
  interval: string;
  approvePlan: string | null;
  /** What it does once resumed, if that changes anything unasked. */
  onResuming: string | null;
  withdrawable: boolean;
  planOnly: boolean;
  suspended: boolean;
  deleted: boolean;
}

export interface Rights {
  approve: boolean;
  withdraw: boolean;
  edit: boolean;
  enter: boolean;
}

export interface Run {
  name: string;
  createdAt: string;
  spec: RunSpec;
  status: {
    phase?: string;
    phases?: { name: string; startedAt: string }[];
    plan?: string;
    changes?: Changes;
    approvedBy?: string;
    approver?: string;
    finishedAt?: string;
    result?: string;
    message?: string;
    review?: Review;
    logTail?: { skipped: number; text: string };
  };
}

export type Shown = { known: string } | "unknown" | "sensitive";

export interface Attribute {
  path: string;
  before?: Shown;
  after?: Shown;
  forcesReplacement: boolean;
  note?: string;
  cut?: boolean;
}

export interface Entry {
  address: string;
  change:
    | "delete"
    | "replace"
    | "forget"
    | "update"
    | "create"
    | "import"
    | "move"
    | "invoke"
    | "read"
    | "output"
    | "drift";
  reason?: string;
  createBeforeDestroy?: boolean;
  attributes: Attribute[];
  omitted: number;
}

export interface Plan {
  saved: SavedPlan;
  diff: { entries: Entry[]; omitted: number; text: string; exact: boolean; destroy?: boolean } | null;
}
