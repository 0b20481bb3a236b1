// One set: its stacks by its stages, and the moves that a person can ask for.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { call, useGet } from "../api";
import { useTitle } from "../router";
import type { State } from "../types";
import { Ago, Badge, Dialog, Loading, Notice, Refusal, shorten, submitted, useAction } from "../ui";
import { type Cell, outlook, type Pin, readiness, type SetSummary, type Stage } from "./types";

/** From one answer to the next request, so that a large set's requests do not pile up. */
const REFRESH_MS = 1500;
const TONES: Record<Cell["progress"], State> = {
  Failed: "failed",
  Waiting: "approval",
  Running: "running",
  Ready: "ready",
};
const VERBS = { on: "Promote", back: "Go back", skip: "Skip stages" };

interface Answer {
  set: SetSummary;
  grid: { stacks: Record<string, Record<string, Cell[]>>; hidden: string[] };
  rights: { promote: boolean; skip: boolean };
}

/** It keeps the stage as the user saw it, so that a move which came between is noticed. */
interface Asked {
  stage: Stage;
  to: Pin;
  kind: keyof typeof VERBS;
}

export function SetPage({ id }: { id: string }): JSX.Element {
  useTitle(id);
  const [round, setRound] = useState(0);
  const [asked, ask] = useState<Asked>();
  const { value, failure } = useGet<Answer>(`sets/${id}`, round);
  useEffect(() => {
    const timer = setTimeout(() => setRound((it) => it + 1), REFRESH_MS);
    return () => clearTimeout(timer);
  }, [value, failure]);
  if (failure) return <Refusal failure={failure} />;
  if (!value) return <Loading />;
  const { set, grid, rights } = value;
  const { stages = [], latest, errors = [] } = set.status;
  const ready = readiness(set);
  const button = (stage: Stage, kind: Asked["kind"], to: Pin | null | undefined) =>
    to && (
      <button
        type="button"
        class={kind === "on" ? "primary" : "quiet"}
        aria-label={`${VERBS[kind]}: ${stage.name}`}
        onClick={() => ask({ stage, to, kind })}
      >
        {VERBS[kind]}
      </button>
    );
  return (
    <>
      <div class="heading">
        <div>
          <h1>{id}</h1>
          <p>{latest && `The source is at ${shorten(latest.revision)}.`}</p>
        </div>
      </div>
      <Notice tone={outlook(ready.reason)[0]}>{shorten(ready.message)}</Notice>
      {errors.slice(1).map((error) => (
        <Notice key={error} tone="failed">
          {error}
        </Notice>
      ))}
      {grid.hidden.length > 0 && (
        <p class="hint">You may not list the members in {grid.hidden.join(", ")}.</p>
      )}
      {!rights.promote && stages.some((it) => it.offered) && (
        <p class="hint">To promote, you need the right to create promotions.</p>
      )}
      <div class="grid-frame">
        <table class="card listing grid">
          <thead>
            <tr>
              <th>Stack</th>
              {stages.map((stage) => (
                <th key={stage.name} scope="col">
                  {stage.name}
                </th>
              ))}
            </tr>
            <tr>
              <td />
              {stages.map((stage, at) => {
                const [state, words] = outlook(stage.reason);
                const isBehind = ![stage.pin, stage.offered].some((it) => it?.revision === latest?.revision);
                return (
                  <td key={stage.name}>
                    <Badge state={state}>{words}</Badge> <code>{shorten(stage.pin?.revision)}</code>
                    <p>{shorten(stage.message)}</p>
                    <div class="actions">
                      {rights.promote && button(stage, "on", stage.offered)}
                      {rights.promote && button(stage, "back", set.previous[at])}
                      {rights.skip && isBehind && button(stage, "skip", latest)}
                    </div>
                  </td>
                );
              })}
            </tr>
          </thead>
          <tbody>
            {Object.entries(grid.stacks).map(([stack, cells]) => (
              <tr key={stack}>
                <th scope="row">{stack}</th>
                {stages.map((stage) => (
                  <td key={stage.name}>
                    {(Object.hasOwn(cells, stage.name) ? cells[stage.name] : undefined)?.map((cell) => (
                      <Member key={cell.namespace + cell.name} cell={cell} />
                    ))}
                  </td>
                ))}
              </tr>
            ))}
          </tbody>
        </table>
      </div>
      <History stages={stages} />
      {asked && <Confirm id={id} asked={asked} onClose={() => ask(undefined)} />}
    </>
  );
}

function Member({ cell }: { cell: Cell }): JSX.Element {
  return (
    <a href={`/objects/${cell.namespace}/${cell.name}`} title={`${cell.name} ${cell.message}`.trim()}>
      <Badge state={cell.gone ? "drifted" : TONES[cell.progress]}>{cell.gone ? "Gone" : cell.progress}</Badge>{" "}
      <code>{cell.revision.slice(0, 7)}</code>
    </a>
  );
}

function History({ stages }: { stages: Stage[] }): JSX.Element {
  const moves = stages.flatMap((stage) =>
    (stage.history ?? []).map((move) => ({ ...move, stage: stage.name })),
  );
  return (
    <>
      <h2 class="section">Moves</h2>
      <table class="card listing">
        <thead>
          <tr>
            <th>When</th>
            <th>Stage</th>
            <th>To</th>
            <th>Promoted by</th>
            <th>Reason</th>
          </tr>
        </thead>
        <tbody>
          {moves
            .toSorted((a, b) => b.at.localeCompare(a.at))
            .map((move) => (
              <tr key={`${move.stage} ${move.at} ${move.to.sequence}`}>
                <td>
                  <Ago time={move.at} />
                </td>
                <td>{move.stage}</td>
                <td>
                  <code>{shorten(move.to.revision)}</code>{" "}
                  {move.skipped && <span class="mark">skipped stages</span>}
                </td>
                <td>{move.promoter}</td>
                <td>{move.reason}</td>
              </tr>
            ))}
        </tbody>
      </table>
    </>
  );
}

function Confirm({ id, asked, onClose }: { id: string; asked: Asked; onClose(): void }): JSX.Element {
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
