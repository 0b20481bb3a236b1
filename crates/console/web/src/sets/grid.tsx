// One set: its stacks by its stages, and the moves that a person can ask for.

import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { useGet } from "../api";
import { namespaceOf } from "../fleet/store";
import { Scroller, Table, useFirst } from "../lists";
import { useTitle } from "../router";
import type { State } from "../types";
import { Ago, Badge, Lacks, Loading, Notice, Prose, Refusal, shorten } from "../ui";
import { type Asked, Confirm, VERBS } from "./move";
import { type Cell, outlook, type Pin, readiness, type SetSummary, type Stage } from "./types";

/** From one answer to the next request, so that a large set's requests do not pile up. */
const REFRESH_MS = 1500;
const FIRST_STACKS = 200;
const TONES: Record<Cell["progress"], State> = {
  Failed: "failed",
  Waiting: "approval",
  Running: "running",
  Ready: "ready",
};

interface Answer {
  set: SetSummary;
  grid: { stacks: Record<string, Record<string, Cell[]>>; hidden: string[] };
  rights: { promote: boolean; skip: boolean };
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
  const [stacks, more] = useFirst(Object.entries(value?.grid.stacks ?? {}), FIRST_STACKS);
  if (!value) return failure ? <Refusal failure={failure} /> : <Loading />;
  const { set, grid, rights } = value;
  const { stages = [], latest, errors = [] } = set.status;
  const ready = readiness(set);
  const isBehind = ({ pin, offered }: Stage) =>
    ![pin, offered].some((it) => it?.revision === latest?.revision);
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
      {failure && <Notice tone="drifted">{failure.message}. The grid may be out of date.</Notice>}
      <Notice tone={outlook(ready.reason)[0]}>
        <Prose text={ready.message} />
      </Notice>
      {errors.slice(1).map((error) => (
        <Notice key={error} tone="failed">
          {error}
        </Notice>
      ))}
      {grid.hidden.length > 0 && (
        <Lacks to="see all members" right="list terraforms" namespace={grid.hidden.join(", ")} />
      )}
      {!rights.promote && (
        <Lacks to="promote or go back" right="create promotions" namespace={namespaceOf(id)} />
      )}
      {rights.promote && !rights.skip && stages.some(isBehind) && (
        <Lacks to="skip stages" right="skip-stages on terraformsets" namespace={namespaceOf(id)} />
      )}
      <Scroller class="grid-frame" label="Stacks by stages">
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
                return (
                  <td key={stage.name}>
                    <Badge state={state}>{words}</Badge> <code>{shorten(stage.pin?.revision)}</code>
                    <p>
                      <Prose text={stage.message} />
                    </p>
                    <div class="actions">
                      {rights.promote && button(stage, "on", stage.offered)}
                      {rights.promote && button(stage, "back", set.previous[at])}
                      {rights.skip && isBehind(stage) && button(stage, "skip", latest)}
                    </div>
                  </td>
                );
              })}
            </tr>
          </thead>
          <tbody>
            {stacks.map(([stack, cells]) => (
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
      </Scroller>
      {more}
      <History stages={stages} />
      {asked && <Confirm id={id} asked={asked} onClose={() => ask(undefined)} />}
    </>
  );
}

function Member({ cell }: { cell: Cell }): JSX.Element {
  return (
    <a
      href={`/objects/${cell.namespace}/${cell.name}`}
      title={`${cell.name} ${cell.message}`.trim()}
      data-row
    >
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
      <Table label="Moves" columns={["When", "Stage", "To", "Promoted by", "Reason"]}>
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
      </Table>
    </>
  );
}
