// Asking for a stage to move.

import type { JSX } from "preact";
import { call } from "../api";
import { Dialog, Notice, shorten, submitted, useAction } from "../ui";
import type { Pin, Stage } from "./types";

export const VERBS = { on: "Promote", back: "Go back", skip: "Skip stages" };

/** It keeps the stage as the user saw it, so that a move which came between is noticed. */
export interface Asked {
  stage: Stage;
  to: Pin;
  kind: keyof typeof VERBS;
}

export function Confirm({ id, asked, onClose }: { id: string; asked: Asked; onClose(): void }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const { stage, to, kind } = asked;
  const send = (event: SubmitEvent) => {
    const move = {
      stage: stage.name,
      revision: to.revision,
      from: stage.pin?.revision,
      skip: kind === "skip",
    };
    const request = { ...move, reason: submitted(event).reason };
    act(() => call("POST", `sets/${id}/promote`, request).then(onClose));
  };
  return (
    <Dialog
      title={`${VERBS[kind]}: ${stage.name}`}
      onClose={onClose}
      action={
        <button type="submit" form="promote" class="primary" disabled={isBusy}>
          Move {stage.name}
        </button>
      }
    >
      <p>
        {stage.name} moves from <code>{shorten(stage.pin?.revision) || "no revision"}</code> to{" "}
        <code>{shorten(to.revision)}</code>. Its members plan, and their plans are approved like any other.
        {kind === "back" && " It stays there until it is promoted again."}
        {kind === "skip" && " The earlier stages have not proven that revision."}
      </p>
      <form id="promote" class="fields" onSubmit={send}>
        <label>
          Reason <input name="reason" maxLength={1024} required={kind !== "on"} />
        </label>
      </form>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}
