// One object: its heading, its actions and its tabs.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call, useLive } from "../api";
import { useTitle } from "../router";
import { BreakGlass } from "../terminals/shell";
import type { Details, Rights, Run, SavedPlan } from "../types";
import { Badge, Dialog, Empty, inWords, Loading, Notice, Refusal, shorten, useAction } from "../ui";
import { Overview } from "./overview";
import { PlanTab } from "./plan";
import { RunsTab } from "./runs";

interface Live {
  /** Null if there is no such object. */
  object?: Details | null;
  rights?: Rights;
  runs?: Run[];
  runsRefused?: string;
}

export function ObjectPage({ id, tab, run }: { id: string; tab: string; run: string }): JSX.Element {
  useTitle(id);
  const [{ object, rights, runs, runsRefused }, setLive] = useState<Live>({});
  const loss = useLive<Live>(`objects/${id}/watch`, (news) => setLive((old) => ({ ...old, ...news })));
  if (loss?.isFinal || (loss && object === undefined)) return <Refusal failure={loss} />;
  if (object === undefined || !rights) return <Loading />;
  if (object === null)
    return (
      <Empty title={`${id} does not exist`}>
        <a href="/">Go to the fleet</a>
      </Empty>
    );

  const [namespace, name] = id.split("/");
  const { summary, status } = object;
  const message = status.conditions?.find(({ type }) => type === "Ready")?.message ?? summary.message;
  const link = (to: string, text: string, isMarked = false) => (
    <a
      href={`/objects/${id}${to && `/${to}`}`}
      aria-current={tab === to ? "page" : undefined}
      class={isMarked ? "marked" : ""}
    >
      {text}
    </a>
  );
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href={`/?q=${namespace}/`}>{namespace}</a> /
          </p>
          <h1>
            {name} <Badge state={summary.state} />
            {object.deleted && <Badge state="failed">Being deleted</Badge>}
          </h1>
        </div>
        <Actions id={id} object={object} rights={rights} />
      </div>
      {loss && <Notice tone="waiting">{loss.message}. What you see may be out of date.</Notice>}
      <nav class="tabs" aria-label="This object">
        {link("", "Overview")}
        {link("plan", "Plan", status.plan?.saved !== undefined)}
        {link("runs", "Runs", status.activeRun !== undefined)}
        {rights.enter && link("shell", "Break glass")}
      </nav>
      {summary.state === "approval"
        ? tab !== "plan" && (
            <Notice tone="approval">
              {summary.message}. <a href={`/objects/${id}/plan`}>Read the plan</a>
            </Notice>
          )
        : (tab === "" || summary.state !== "ready") && (
            <Notice tone={summary.state}>{shorten(message)}</Notice>
          )}
      {tab === "" && <Overview id={id} object={object} />}
      {tab === "plan" && <PlanTab id={id} object={object} rights={rights} />}
      {tab === "runs" && <RunsTab id={id} runs={runs} chosen={run} refusal={runsRefused} />}
      {tab === "shell" && <BreakGlass id={id} />}
    </>
  );
}

function Actions({ id, object, rights }: { id: string; object: Details; rights: Rights }): JSX.Element {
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
        rights.withdraw &&
        button("withdraw", "Withdraw approval", { id: approved.plan.id, digest: approved.plan.digest })}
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
