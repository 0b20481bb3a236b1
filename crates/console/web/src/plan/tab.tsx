// The pending plan. It is never swapped under a reader, and approval names the one that is shown.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { useGet } from "../api";
import { namespaceOf } from "../fleet/store";
import { Scroller } from "../lists";
import type { Details, Plan, Rights } from "../types";
import { Command, Counts, Empty, Lacks, Loading, Notice, Refusal, shorten } from "../ui";
import { Changes, isNarrowed } from "./changes";
import { Approve, Reject, Withdraw } from "./decisions";
import { notesOf, Quorum, Step, Verdict } from "./review";

interface Props {
  id: string;
  object: Details;
  rights: Rights;
  query: URLSearchParams;
  /** Called once the person has approved or rejected it. */
  onDecided(isApproved: boolean): void;
}

export function PlanTab(props: Props): JSX.Element {
  const pending = props.object.status.plan?.saved?.digest;
  const [pinned, setPinned] = useState(pending);
  if (pending && !pinned) setPinned(pending);
  if (pinned)
    return <PinnedPlan key={pinned} {...props} pending={pending} onRenew={() => setPinned(pending)} />;
  return (
    <Empty title="No plan is pending">
      <p>
        One appears here when a change needs approval.{" "}
        <a href={`/objects/${props.id}/runs`}>See earlier runs</a>
      </p>
    </Empty>
  );
}

function PinnedPlan({
  id,
  object,
  rights,
  query,
  onDecided,
  pending,
  onRenew,
}: Props & { pending?: string; onRenew(): void }): JSX.Element {
  const [attempt, setAttempt] = useState(0);
  const { value, failure } = useGet<Plan>(`objects/${id}/plan`, attempt);
  const [wantsText, setAsText] = useState<boolean>();
  const [isAsking, setAsking] = useState(false);
  const [isRejecting, setRejecting] = useState(false);
  if (failure && !value)
    return (
      <>
        <Refusal failure={failure} />
        <button type="button" onClick={() => setAttempt(attempt + 1)}>
          Try again
        </button>
      </>
    );
  if (!value) return <Loading />;

  const { saved, diff } = value;
  const findings = saved.findings ?? [];
  const isCurrent = saved.digest === pending;
  const steps = saved.review?.steps ?? [];
  const {
    approvedBy,
    holds = [],
    quorum = [],
    rejection,
    approvalProblem,
  } = (isCurrent && object.status.plan) || {};
  const lacks = (to: string, right: string) => <Lacks to={to} right={right} namespace={namespaceOf(id)} />;
  const obstacle = () => {
    const isDenied = findings.some(({ effect }) => effect === "deny");
    const fact =
      (approvedBy && `It is approved by ${approvedBy}.`) ||
      (rejection && "A rejected plan cannot be approved.") ||
      (object.planOnly && "This object only plans.") ||
      (isDenied && "A denied plan cannot be approved.");
    if (fact) return <p class="hint">{fact}</p>;
    const needsApproval =
      quorum.length > 0 || findings.some(({ effect, policy }) => effect === "hold" && policy);
    const mayApprove = rights.approve || (rights.edit && !needsApproval);
    return mayApprove ? undefined : lacks("approve or reject", "create approvals");
  };
  const asText = wantsText ?? (!!diff?.text && !diff.exact);
  const [namespace, name] = id.split("/");
  const whole = diff?.text ? (
    "“Show as text” has the whole plan."
  ) : (
    <>
      <Command line={`nigari show plan -n ${namespace} ${name}`} /> prints the whole plan, if you may read
      Secrets.
    </>
  );
  const lack = asText ? undefined : lackOf(diff);
  const warning = lack && (
    <Notice tone="drifted">
      {lack} {whole}
    </Notice>
  );
  const destruction = (diff?.destroy || (isCurrent && object.status.plan?.isDestroyPlan)) && (
    <Notice tone="failed">
      This plan destroys everything, because{" "}
      {object.deleted ? "the object is being deleted" : "spec.destroy is set"}.
    </Notice>
  );
  const hasSpoken = !approvedBy && (rejection || quorum.some((it) => it.approvers));
  return (
    <>
      {destruction}
      {!isCurrent && (
        <Notice tone="drifted">
          This plan is no longer pending.{" "}
          <button type="button" onClick={onRenew}>
            {pending ? "Show the new plan" : "Dismiss"}
          </button>
        </Notice>
      )}
      {holds.map(({ reason, message }) => (
        <Notice key={reason} tone="approval">
          This plan is held: {message}.
        </Notice>
      ))}
      {approvalProblem && <Notice tone="drifted">Its Approval does not count: {approvalProblem}</Notice>}
      {rejection && (
        <Notice tone="failed">
          Rejected by {rejection.user}: {rejection.reason}
        </Notice>
      )}
      <div class="plan">
        <div class="changes">
          {warning}
          {asText ? (
            <Scroller label="The plan as text" class="log">
              <pre>{diff?.text}</pre>
            </Scroller>
          ) : (
            <Changes entries={diff?.entries} notes={notesOf(steps)} whole={whole} query={query} />
          )}
        </div>
        <div class="aside">
          <section class="card">
            <h2>
              <code>{saved.id}</code>
            </h2>
            <p class="large">
              <Counts changes={saved.changes} />
            </p>
            <p class="hint">
              At <code>{shorten(saved.revision)}</code>, with {saved.engine}
            </p>
            {obstacle() ?? (
              <button type="button" class="primary" disabled={!isCurrent} onClick={() => setAsking(true)}>
                Approve this plan
              </button>
            )}
            {rights.approve && isCurrent && !rejection && !object.planOnly && (
              <button type="button" onClick={() => setRejecting(true)}>
                Reject this plan
              </button>
            )}
            {!rights.approve && !obstacle() && lacks("reject", "create approvals")}
            {hasSpoken && rights.withdraw && <Withdraw id={id} plan={saved} label="Withdraw mine" />}
            {hasSpoken && rights.approve && !rights.withdraw && lacks("withdraw", "delete approvals")}
            {diff?.text && (
              <button type="button" onClick={() => setAsText(!asText)}>
                {asText ? "Show as a diff" : "Show as text"}
              </button>
            )}
          </section>
          {quorum.length > 0 && (
            <section class="card">
              <h2>Approvals</h2>
              {quorum.map((tally) => (
                <Quorum key={tally.policy ?? ""} tally={tally} />
              ))}
            </section>
          )}
          {steps.length > 0 && (
            <section class="card">
              <h2>Steps</h2>
              {steps.map((step) => (
                <Step key={`${step.policy} ${step.name}`} step={step} />
              ))}
            </section>
          )}
          <section class="card">
            <h2>Policy</h2>
            {findings.length === 0 && <p class="hint">No rule objects.</p>}
            {findings.map((finding) => (
              <Verdict key={`${finding.policy} ${finding.rule}`} finding={finding} />
            ))}
          </section>
        </div>
      </div>
      {isRejecting && (
        <Reject id={id} plan={saved} onClose={() => setRejecting(false)} onDone={() => onDecided(false)} />
      )}
      {isAsking && (
        <Approve
          id={id}
          plan={saved}
          isSuspended={object.suspended}
          hasQuorum={quorum.length > 0}
          takesReason={rights.approve}
          onClose={() => setAsking(false)}
          onDone={() => onDecided(true)}
        >
          {destruction}
          {warning}
          {!asText && isNarrowed(query) && (
            <Notice tone="drifted">Your filters hide a part of this plan.</Notice>
          )}
        </Approve>
      )}
    </>
  );
}

/** What the diff does not show, if anything. */
function lackOf(diff: Plan["diff"]): string | undefined {
  if (!diff) return "This plan has no view.";
  if (!diff.exact) return "An earlier release made this diff, and it may lack changes.";
  if (diff.omitted) return `${diff.omitted} more changes do not fit here.`;
  const isCut = diff.entries.some((it) => it.omitted || it.attributes.some(({ cut }) => cut));
  return isCut ? "Some attributes do not fit here." : undefined;
}
