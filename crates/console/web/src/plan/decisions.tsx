// Approving, rejecting and withdrawing. Each names its plan by id and digest.

import type { ComponentChildren, JSX } from "preact";
import { useState } from "preact/hooks";
import { call } from "../api";
import type { SavedPlan } from "../types";
import { Dialog, inWords, Notice, Prose, useAction } from "../ui";

type Named = Pick<SavedPlan, "id" | "digest" | "changes">;

interface Props {
  /** The object's. */
  id: string;
  plan: Named;
  onClose(): void;
  onDone?(): void;
}

function useDecision(verb: string, { id, plan, onClose, onDone }: Props) {
  const { isBusy, failure, act } = useAction();
  const [reason, setReason] = useState("");
  const seen = { id: plan.id, digest: plan.digest, reason: reason.trim() || undefined };
  return {
    isBusy,
    hasReason: seen.reason !== undefined,
    send: () => act(() => call("POST", `objects/${id}/${verb}`, seen).then(onClose).then(onDone)),
    field: (
      <input
        name="reason"
        value={reason}
        maxLength={1024}
        onInput={(event) => setReason(event.currentTarget.value)}
      />
    ),
    refusal: failure && (
      <Notice tone="failed">
        <Prose text={failure.message} />
      </Notice>
    ),
  };
}

export function Approve(
  props: Props & {
    isSuspended: boolean;
    hasQuorum: boolean;
    takesReason: boolean;
    children: ComponentChildren;
  },
): JSX.Element {
  const { id, plan, isSuspended, hasQuorum } = props;
  const { isBusy, send, field, refusal } = useDecision("approve", props);
  const isGrave = plan.changes.destroy > 0 || plan.changes.forget > 0;
  return (
    <Dialog
      title={`Apply this plan to ${id}?`}
      onClose={props.onClose}
      action={
        <button type="button" class={isGrave ? "primary danger" : "primary"} disabled={isBusy} onClick={send}>
          {isSuspended || hasQuorum ? "Approve" : "Approve and apply"}
        </button>
      }
    >
      <p>
        <code>{plan.id}</code> has {inWords(plan.changes)}. Exactly this plan is applied, once
        {hasQuorum && ", when enough people have approved it"}
        {isSuspended && ", when someone resumes the object"}.
      </p>
      {props.children}
      {/* biome-ignore lint/a11y/noLabelWithoutControl: the field is one */}
      {props.takesReason && <label>Reason, if you want one on record {field}</label>}
      {refusal}
    </Dialog>
  );
}

export function Reject(props: Props): JSX.Element {
  const { isBusy, hasReason, send, field, refusal } = useDecision("reject", props);
  return (
    <Dialog
      title={`Reject ${props.plan.id} of ${props.id}?`}
      onClose={props.onClose}
      action={
        <button type="button" class="primary danger" disabled={isBusy || !hasReason} onClick={send}>
          Reject
        </button>
      }
    >
      {/* biome-ignore lint/a11y/noLabelWithoutControl: the field is one */}
      <label>Reason {field}</label>
      <p class="hint">It is not applied until you withdraw this.</p>
      {refusal}
    </Dialog>
  );
}

export function Withdraw({ id, plan, label }: { id: string; plan: Named; label: string }): JSX.Element {
  const { isBusy, send, refusal } = useDecision("withdraw", { id, plan, onClose() {} });
  return (
    <>
      <button type="button" disabled={isBusy} onClick={send}>
        {label}
      </button>
      {refusal}
    </>
  );
}
