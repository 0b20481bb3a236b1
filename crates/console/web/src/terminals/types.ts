export interface TerminalRow {
  name: string;
  user: string;
  target: string;
  roles: string[];
  createdAt: string;
  ready: boolean;
  closing: boolean;
  message: string | null;
}

export interface RecordingSpec {
  terminal: string;
  user: string;
  targetNamespace: string;
  startedAt: string;
  expiresAt: string;
  truncated?: boolean;
  breakGlass?: boolean;
  cluster?: string;
  roles?: string[];
  grant?: { request: string; reason: string; approvers: string[] };
  seal?: { why: string };
}

export function rolesOf(spec: RecordingSpec): string {
  if (spec.breakGlass) return `break-glass on ${spec.terminal}`;
  return spec.roles?.join(", ") || spec.targetNamespace;
}
