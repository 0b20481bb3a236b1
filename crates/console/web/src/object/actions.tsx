// The buttons in an object's heading.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call } from "../api";
import { namespaceOf } from "../fleet/store";
import { Withdraw } from "../plan/decisions";
import type { Details, Rights, SavedPlan } from "../types";
import { Dialog, inWords, Lacks, Notice, useAction } from "../ui";

export function Actions({
  id,
  object,
  rights,
}: {
  id: string;
  object: Details;
  rights: Rights;
}): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const [toCancel, setToCancel] = useState("");
  // As it was when the dialog opened, so that the dialog never comes to mean another plan.
  const [toApply, setToApply] = useState<{ plan: SavedPlan; by: string }>();
  const [toStart, setToStart] = useState("");
  const active = object.status.activeRun?.name;
  const { saved, approvedBy } = object.status.plan ?? {};
  const approved = saved && approvedBy ? { plan: saved, by: approvedBy } : undefined;
  const closeDialogs = () => {
    setToCancel("");
    setToApply(undefined);
    setToStart("");
  };
  const resume = approved ? (
    <button type="button" onClick={() => setToApply(approved)}>
      Resume and apply {approved.plan.id}
    </button>
  ) : object.onResuming ? (
    <button type="button" onClick={() => setToStart(object.onResuming ?? "")}>
      Resume
    </button>
  ) : undefined;
  const button = (verb: string, text: string, body?: object) => (
    <button
      type="button"
      disabled={isBusy}
      onClick={() => act(() => call("POST", `objects/${id}/${verb}`, body).finally(closeDialogs))}
    >
      {text}
    </button>
  );
  return (
    <div class="actions">
      {failure && <Notice tone="failed">{failure.message}</Notice>}
      {approved &&
        object.withdrawable &&
        (rights.withdraw ? (
          <Withdraw id={id} plan={approved.plan} label="Withdraw approval" />
        ) : (
          <Lacks to="withdraw its approval" right="delete approvals" namespace={namespaceOf(id)} />
        ))}
      {!rights.edit && (
        <Lacks
          to={
            object.suspended ? "resume it" : active ? "cancel, reconcile or suspend" : "reconcile or suspend"
          }
          right="patch terraforms"
          namespace={namespaceOf(id)}
        />
      )}
      {rights.edit && active && (
        <button type="button" onClick={() => setToCancel(active)}>
          Cancel run
        </button>
      )}
      {rights.edit && object.suspended && (resume ?? button("resume", "Resume", {}))}
      {rights.edit && !object.suspended && (
        <>
          {button("reconcile", "Reconcile")}
          {button("suspend", "Suspend")}
        </>
      )}
      {toApply && (
        <Dialog
          title={`Resume ${id}?`}
          onClose={closeDialogs}
          action={button("resume", "Resume and apply", { plan: toApply.plan.id })}
        >
          <p>
            That starts the apply of <code>{toApply.plan.id}</code>, unless its inputs have changed or a
            window is closed. It has {inWords(toApply.plan.changes)}, and is approved by {toApply.by}.
          </p>
        </Dialog>
      )}
      {toStart && (
        <Dialog title={`Resume ${id}?`} onClose={closeDialogs} action={button("resume", "Go on", {})}>
          <p>It then {toStart}.</p>
        </Dialog>
      )}
      {toCancel && (
        <Dialog
          title={`Cancel ${toCancel}?`}
          onClose={closeDialogs}
          action={button("cancel", "Interrupt it", { id: toCancel })}
        >
          <p>
            An apply stops after the changes that it has begun, and writes its state. Nothing then runs until
            something changes, or you reconcile.
          </p>
        </Dialog>
      )}
    </div>
  );
}
