// What steps and rules have said about a plan, and who has approved it.

import type { JSX } from "preact";
import type { Finding, State, StepResult, Tally } from "../types";
import { Badge } from "../ui";

const EFFECTS: Record<Finding["effect"], [State, string]> = {
  deny: ["failed", "Denied"],
  hold: ["approval", "Held"],
  warn: ["drifted", "Warning"],
};

/** What the steps say about each resource, by its address. */
export function notesOf(steps: StepResult[]): Map<string, string[]> {
  const notes = new Map<string, string[]>();
  for (const { name, findings = [] } of steps)
    for (const { resource, message } of findings)
      notes.set(resource, [...(notes.get(resource) ?? []), `${name}: ${message}`]);
  return notes;
}

export function Step({ step }: { step: StepResult }): JSX.Element {
  const { name, policy, failure, summary, findings = [], more, result } = step;
  const details = [policy && `GuardPolicy ${policy}`, failure, summary];
  return (
    <div class="finding">
      <Badge state={failure ? "failed" : "ready"}>{failure ? "Failed" : "Passed"}</Badge>{" "}
      <strong>{name}</strong>
      <p class="hint">{details.filter(Boolean).join(" · ")}</p>
      {findings.map(({ resource, message }, place) => (
        <p key={place}>
          {resource && <code>{resource}</code>} {message}
        </p>
      ))}
      {more && <p class="hint">and {more} more</p>}
      {result && <code>{result}</code>}
    </div>
  );
}

export function Quorum({ tally }: { tally: Tally }): JSX.Element {
  const { policy, count, groups = [], authors = [], approvers = [], uncounted = [] } = tally;
  const isMet = approvers.length >= count;
  const who = groups.length > 0 ? `Others in ${groups.join(" or ")}` : "Any other approver";
  return (
    <div class="finding">
      <Badge state={isMet ? "ready" : "approval"}>
        {approvers.length} of {count}
      </Badge>{" "}
      <strong>{policy ? `GuardPolicy ${policy}` : "spec.guard"}</strong>
      {approvers.length > 0 && <p>Approved by {approvers.join(", ")}.</p>}
      {!isMet && (
        <p class="hint">
          {who} may approve{authors.length > 0 && `, except ${authors.join(", ")}`}.
        </p>
      )}
      {uncounted.map(({ user, reason }) => (
        <p key={user} class="hint">
          The approval of {user} does not count: {reason}.
        </p>
      ))}
    </div>
  );
}

export function Verdict({ finding }: { finding: Finding }): JSX.Element {
  const [tone, word] = EFFECTS[finding.effect];
  return (
    <div class="finding">
      <Badge state={tone}>{word}</Badge> <strong>{finding.rule}</strong>
      <p class="hint">
        {finding.by ?? (finding.policy ? `GuardPolicy ${finding.policy}` : "spec.guard")}
        {finding.message && `: ${finding.message}`}
      </p>
      {finding.resources?.map((address) => (
        <code key={address}>{address}</code>
      ))}
      {finding.more && <p class="hint">and {finding.more} more</p>}
    </div>
  );
}
