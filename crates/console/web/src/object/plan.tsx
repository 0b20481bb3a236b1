// The pending plan. It is never swapped under a reader, and approval names the one that is shown.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call, useGet } from "../api";
import { go } from "../router";
import type { Attribute, Details, Entry, Finding, Plan, Rights, SavedPlan, Shown, State } from "../types";
import { Badge, Counts, Dialog, Empty, Loading, Notice, Refusal, shorten, useAction } from "../ui";

const FIRST_ENTRIES = 200;
/** Beyond this many resources, only the destructive ones start out open. */
const ALL_OPEN = 12;
const EFFECTS: Record<Finding["effect"], [State, string]> = {
  deny: ["failed", "Denied"],
  hold: ["approval", "Held"],
  warn: ["drifted", "Warning"],
};

interface Props {
  id: string;
  object: Details;
  rights: Rights;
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
  pending,
  onRenew,
}: Props & { pending?: string; onRenew(): void }): JSX.Element {
  const [attempt, setAttempt] = useState(0);
  const { value, failure } = useGet<Plan>(`objects/${id}/plan`, attempt);
  const [limit, setLimit] = useState(FIRST_ENTRIES);
  const [asText, setAsText] = useState(false);
  const [isAsking, setAsking] = useState(false);
  if (failure)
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
  const obstacle = () => {
    if (object.planOnly) return "This object only plans.";
    if (findings.some(({ effect }) => effect === "deny")) return "A denied plan cannot be approved.";
    const needsApproval = findings.some(({ effect, policy }) => effect === "hold" && policy);
    return rights.approve || (rights.edit && !needsApproval)
      ? undefined
      : "Your roles do not let you approve.";
  };
  const entries = diff?.entries ?? [];
  return (
    <>
      {!isCurrent && (
        <Notice tone="drifted">
          This plan is no longer pending.{" "}
          <button type="button" onClick={onRenew}>
            {pending ? "Show the new plan" : "Dismiss"}
          </button>
        </Notice>
      )}
      <div class="plan">
        <div class="changes">
          {!diff && (
            <Empty title="This plan has no view">
              <p>
                <code>nigari show plan</code> prints it.
              </p>
            </Empty>
          )}
          {asText ? (
            <pre class="log">{diff?.text}</pre>
          ) : (
            entries
              .slice(0, limit)
              .map((entry) => (
                <Resource
                  key={`${entry.address} ${entry.reason}`}
                  entry={entry}
                  isOpen={entries.length <= ALL_OPEN}
                />
              ))
          )}
          {!asText && entries.length > limit && (
            <button type="button" onClick={() => setLimit(limit + 5 * FIRST_ENTRIES)}>
              Show more of the other {entries.length - limit}
            </button>
          )}
          {!!diff?.omitted && (
            <Notice tone="drifted">
              {diff.omitted} more changes are too many to show. <code>nigari show plan</code> prints all.
            </Notice>
          )}
        </div>
        <aside>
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
            {obstacle() ? (
              <p class="hint">{obstacle()}</p>
            ) : (
              <button type="button" class="primary" disabled={!isCurrent} onClick={() => setAsking(true)}>
                Approve this plan
              </button>
            )}
            {diff?.text && (
              <button type="button" onClick={() => setAsText(!asText)}>
                {asText ? "Show as a diff" : "Show as text"}
              </button>
            )}
          </section>
          <section class="card">
            <h2>Policy</h2>
            {findings.length === 0 && <p class="hint">No rule objects.</p>}
            {findings.map((finding) => (
              <Verdict key={`${finding.policy} ${finding.rule}`} finding={finding} />
            ))}
          </section>
        </aside>
      </div>
      {isAsking && <Confirm id={id} saved={saved} onClose={() => setAsking(false)} />}
    </>
  );
}

function Confirm({ id, saved, onClose }: { id: string; saved: SavedPlan; onClose(): void }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const seen = { id: saved.id, digest: saved.digest };
  const approve = () =>
    act(() => call("POST", `objects/${id}/approve`, seen).then(() => go(`/objects/${id}/runs`)));
  const { add, change, destroy } = saved.changes;
  return (
    <Dialog
      title={`Apply this plan to ${id}?`}
      onClose={onClose}
      action={
        <button
          type="button"
          class={destroy ? "primary danger" : "primary"}
          disabled={isBusy}
          onClick={approve}
        >
          Approve and apply
        </button>
      }
    >
      <p>
        <code>{saved.id}</code> adds {add}, changes {change} and destroys {destroy}. Exactly this plan is
        applied, once.
      </p>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}

function Verdict({ finding }: { finding: Finding }): JSX.Element {
  const [tone, word] = EFFECTS[finding.effect];
  return (
    <div class="finding">
      <Badge state={tone}>{word}</Badge> <strong>{finding.rule}</strong>
      <p class="hint">
        {finding.policy ? `GuardPolicy ${finding.policy}` : "spec.guard"}
        {finding.message && `: ${finding.message}`}
      </p>
      {finding.resources?.map((address) => (
        <code key={address}>{address}</code>
      ))}
      {finding.more && <p class="hint">and {finding.more} more</p>}
    </div>
  );
}

function Resource({ entry, isOpen }: { entry: Entry; isOpen: boolean }): JSX.Element {
  const [open, setOpen] = useState(isOpen || entry.change === "delete" || entry.change === "replace");
  const forcing = entry.attributes.filter((it) => it.forcesReplacement).map((it) => it.path);
  return (
    <details
      class={`card resource ${entry.change}`}
      open={open}
      onToggle={(event) => setOpen(event.currentTarget.open)}
    >
      <summary>
        <span class="verb">{entry.change}</span>
        <code>{entry.address}</code>
        <span class="hint">
          {forcing.length > 0 ? `Forced by ${forcing.slice(0, 3).join(", ")}` : entry.reason}
        </span>
      </summary>
      {open && entry.attributes.length > 0 && (
        <table>
          <tbody>
            {entry.attributes.map((attribute) => (
              <Line key={attribute.path} attribute={attribute} />
            ))}
          </tbody>
        </table>
      )}
      {open && entry.omitted > 0 && <p class="hint">And {entry.omitted} more attributes.</p>}
    </details>
  );
}

function Line({
  attribute: { path, before, after, forcesReplacement },
}: {
  attribute: Attribute;
}): JSX.Element {
  const shown = (value: Shown) =>
    typeof value === "object" ? (
      value.known
    ) : (
      <span class="mark">{value === "unknown" ? "known after apply" : "sensitive"}</span>
    );
  return (
    <tr>
      <th scope="row">{path || "value"}</th>
      <td>
        {before && <del>{shown(before)}</del>}
        {before && after && <span class="arrow">→</span>}
        {after && <ins>{shown(after)}</ins>}
        {forcesReplacement && <span class="mark forces">forces replacement</span>}
      </td>
    </tr>
  );
}
