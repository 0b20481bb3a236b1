// One object: its heading, its actions and its tabs.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call, useLive } from "../api";
import { useTitle } from "../router";
import { BreakGlass } from "../terminals/shell";
import type { Details, Rights, Run } from "../types";
import { Badge, Dialog, Empty, Loading, Notice, Refusal, shorten, useAction } from "../ui";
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
        {rights.edit && <Actions id={id} object={object} />}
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

function Actions({ id, object }: { id: string; object: Details }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const [toCancel, setToCancel] = useState("");
  const active = object.status.activeRun?.name;
  const button = (verb: string, text: string, body?: object) => (
    <button
      type="button"
      disabled={isBusy}
      onClick={() => act(() => call("POST", `objects/${id}/${verb}`, body).finally(() => setToCancel("")))}
    >
      {text}
    </button>
  );
  return (
    <div class="actions">
      {failure && <Notice tone="failed">{failure.message}</Notice>}
      {active && (
        <button type="button" onClick={() => setToCancel(active)}>
          Cancel run
        </button>
      )}
      {object.suspended ? (
        button("resume", "Resume")
      ) : (
        <>
          {button("reconcile", "Reconcile")}
          {button("suspend", "Suspend")}
        </>
      )}
      {toCancel && (
        <Dialog
          title={`Cancel ${toCancel}?`}
          onClose={() => setToCancel("")}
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
