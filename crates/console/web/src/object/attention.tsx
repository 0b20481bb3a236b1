// What an object needs a person for, or waits for, with the next step.

import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call } from "../api";
import { namespaceOf } from "../fleet/store";
import type { Creation, Details, Need, Rights, State } from "../types";
import { Command, Dialog, Excerpt, Lacks, Notice, submitted, useAction } from "../ui";

const TONES: Partial<Record<Need, State>> = {
  approval: "approval",
  drift: "drifted",
  locked: "locked",
  doubt: "doubt",
};

interface Props {
  id: string;
  object: Details;
  rights: Rights;
}

/** `tab` is the one that is open, and is not repeated here. */
export function Attention({ id, object, rights, tab }: Props & { tab: string }): JSX.Element {
  const { needs, blocker, status, summary } = object;
  const ready = status.conditions?.find(({ type }) => type === "Ready")?.message ?? summary.message;
  const isOfPlan = (need: Need) => ["approval", "denied", "drift"].includes(need) && status.plan?.saved;
  const step = (need: Need, command: string) => {
    if (need === "doubt") return <Recover id={id} object={object} rights={rights} />;
    if (isOfPlan(need)) return <a href={`/objects/${id}/plan`}>Read the plan</a>;
    if (need === "dependency") return <a href={`/graph?from=${id}`}>See its dependencies</a>;
    const hasLog = ["Failed", "Drifted"].includes(status.lastRun?.result ?? "");
    return (
      <>
        {hasLog && <a href={`/objects/${id}/runs/${status.lastRun?.name}`}>Read the log</a>}
        <Command line={command} />
      </>
    );
  };
  const isQuiet = needs.length > 0 || blocker || (summary.state === "ready" && tab !== "");
  return (
    <>
      {needs
        .filter(({ need }) => !(isOfPlan(need) && tab === "plan"))
        .map(({ need, why, command }) => (
          <Notice key={need + command} tone={TONES[need] ?? "failed"}>
            {/* The run beside it has the whole message, and its log should stay in view. */}
            <Excerpt text={tab === "runs" ? (why.split("\n")[0] ?? "") : why} />
            <div class="buttons">{step(need, command)}</div>
          </Notice>
        ))}
      {blocker && blocker.cause !== "Missing" && (
        <Notice tone="waiting">
          It waits, because {blocker.why}.
          <div class="buttons">
            <a href={`/objects/${blocker.id}${blocker.cause === "AwaitsApproval" ? "/plan" : ""}`}>
              Go to {blocker.id}
            </a>
            <Command line={blocker.command} />
          </div>
        </Notice>
      )}
      {blocker?.cause === "Missing" && !needs.some(({ need }) => need === "dependency") && (
        <Notice tone="waiting">
          It waits, because {blocker.why}. <a href={`/graph?from=${id}`}>See its dependencies</a>
        </Notice>
      )}
      {!isQuiet && (
        <Notice tone={summary.state}>
          <Excerpt text={ready} />
        </Notice>
      )}
    </>
  );
}

function progress({ started, finished, tainted }: Creation): string {
  if (tainted) return "tainted in the state: with its id it is kept, and else replaced";
  return finished ? "finished" : started ? "in flight" : "not seen to start";
}

function Recover({ id, object, rights }: Props): JSX.Element {
  const { isBusy, failure, act } = useAction();
  // As it was when the dialog opened, so that the answer is never taken for a later run's.
  const [seen, setSeen] = useState<Details["status"]>();
  const [hasIds, setHasIds] = useState(false);
  if (!rights.edit) return <Lacks to="settle this" right="patch terraforms" namespace={namespaceOf(id)} />;
  const open = () => {
    setSeen(object.status);
    setHasIds(object.status.inDoubt?.some((it) => it.id) ?? false);
  };
  const close = () => setSeen(undefined);
  const send = (ids: Record<string, string>) =>
    act(() => call("POST", `objects/${id}/recover`, { id: seen?.cutOffRun, import: ids }).then(close));
  const importing = (event: SubmitEvent) => {
    const ids = submitted(event);
    if (Object.keys(ids).length > 0) send(ids);
  };
  return (
    <>
      <button type="button" onClick={open}>
        Say what exists
      </button>
      {seen && (
        <Dialog
          title={`What did ${seen.cutOffRun} create?`}
          onClose={close}
          action={
            hasIds ? (
              <button type="submit" form="recover" class="primary" disabled={isBusy}>
                Plan to import these
              </button>
            ) : (
              <button type="button" class="primary danger" disabled={isBusy} onClick={() => send({})}>
                {seen.inDoubt?.some((it) => it.tainted) ? "Let a plan go on" : "None of them exists"}
              </button>
            )
          }
        >
          <p>
            Look for each at its provider, and give the id of those that exist. A plan creates the others
            again.
          </p>
          <form
            id="recover"
            class="fields"
            onSubmit={importing}
            onInput={({ currentTarget }) =>
              setHasIds([...new FormData(currentTarget).values()].some((it) => `${it}`.trim()))
            }
          >
            {seen.inDoubt?.map((doubt) => (
              <label key={doubt.address}>
                <span>
                  <code>{doubt.address}</code> ({progress(doubt)})
                </span>
                <input name={doubt.address} defaultValue={doubt.id} placeholder="Its id, if it exists" />
              </label>
            ))}
          </form>
          {!!seen.moreInDoubt && (
            <Notice tone="drifted">{seen.moreInDoubt} more are in doubt, which the plan lists.</Notice>
          )}
          {failure && <Notice tone="failed">{failure.message}</Notice>}
        </Dialog>
      )}
    </>
  );
}
