// The history of runs, and one run's phases and log.

import type { JSX } from "preact";
import { useGet } from "../api";
import { useFirst } from "../lists";
import { Step } from "../plan/review";
import type { Run, State } from "../types";
import { Ago, Badge, Counts, Empty, Excerpt, Loading, Refusal, shorten, span, useNow } from "../ui";
import { Log } from "./log";

const FIRST_RUNS = 30;
const TONES: Record<string, State> = {
  Applied: "ready",
  NoChanges: "ready",
  Planned: "planned",
  Drifted: "drifted",
  Failed: "failed",
};

export const words = (name: string): string =>
  name.replace(/(?<=.)[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
const start = ({ status, createdAt }: Run): number => Date.parse(status.phases?.[0]?.startedAt ?? createdAt);

function Result({ run: { status } }: { run: Run }): JSX.Element {
  const tone = status.result ? (TONES[status.result] ?? "suspended") : "running";
  return <Badge state={tone}>{words(status.result ?? status.phase ?? "Queued")}</Badge>;
}

export function RunsTab({
  id,
  runs,
  chosen,
  refusal,
}: {
  id: string;
  runs?: Run[];
  chosen: string;
  refusal?: string;
}): JSX.Element {
  const archived = useGet<Run[] | null>(refusal ? null : `objects/${id}/archived-runs`, runs?.length);
  const older = (archived.value ?? []).filter(({ name }) => !runs?.some((it) => it.name === name));
  const sorted = [...(runs ?? []), ...older].toSorted(
    (a, b) => Number(!b.status.result) - Number(!a.status.result) || start(b) - start(a),
  );
  const [listed, more] = useFirst(sorted, FIRST_RUNS);
  if (refusal && !runs) return <Refusal failure={{ status: 403, message: refusal }} />;
  if (!runs) return <Loading />;
  if (sorted.length === 0)
    return (
      <Empty title="No runs yet">
        <p>A drift check that finds nothing leaves none.</p>
      </Empty>
    );
  const shown = chosen ? sorted.find(({ name }) => name === chosen) : sorted[0];
  const logPath = (run: Run): string =>
    older.includes(run)
      ? `objects/${id}/archived-runs/${run.name}/log`
      : `runs/${id.split("/")[0]}/${run.name}/log`;
  return (
    <div class="runs">
      <nav class="card" aria-label="Runs">
        {listed.map((run) => (
          <a
            key={run.name}
            href={`/objects/${id}/runs/${run.name}`}
            data-row
            aria-current={run === shown ? "page" : undefined}
          >
            <Result run={run} />
            <Ago time={run.createdAt} />
            <span>{words(run.spec.trigger)}</span>
            <Counts changes={run.status.changes} />
          </a>
        ))}
        {more}
        {refusal && <p class="hint">This list is not kept up to date. {refusal}.</p>}
        {archived.failure && <p class="hint">Older runs are missing. {archived.failure.message}</p>}
      </nav>
      {shown ? (
        <RunView key={shown.name} run={shown} logPath={logPath(shown)} />
      ) : (
        <Empty title={`${chosen} is no longer kept`} />
      )}
    </div>
  );
}

function RunView({ run, logPath }: { run: Run; logPath: string }): JSX.Element {
  const { spec, status } = run;
  const people = [
    status.approvedBy && `Approved by ${status.approvedBy}`,
    ...(status.review?.reasons ?? []).map(({ user, reason }) => `${user}: “${reason}”`),
    spec.requestedBy && `Asked for by ${spec.requestedBy}`,
  ];
  return (
    <section class="card">
      <h2>
        <code>{run.name}</code> <Result run={run} />
      </h2>
      <p class="hint">
        {[shorten(spec.revision), status.plan ?? spec.plan, ...people].filter(Boolean).join(" · ")}
      </p>
      {status.message && (
        <div class="verbatim">
          <Excerpt text={status.message} />
        </div>
      )}
      <Timeline run={run} />
      {status.review?.steps?.map((step) => (
        <Step key={`${step.policy} ${step.name}`} step={step} />
      ))}
      <Log run={run} path={logPath} />
    </section>
  );
}

function Timeline({ run }: { run: Run }): JSX.Element {
  const now = useNow(run.status.result ? 3600000 : 500);
  const phases = run.status.phases ?? [];
  return (
    <ol class="timeline">
      {phases.map(({ name, startedAt }, index) => {
        const next = phases[index + 1];
        const seconds = Math.max(
          0,
          ((next ? Date.parse(next.startedAt) : now) - Date.parse(startedAt)) / 1000,
        );
        return name === "Finished" ? null : (
          <li key={name} class={next ? "" : "current"} style={{ flexGrow: String(seconds + 0.01) }}>
            {words(name)} <small>{span(seconds)}</small>
          </li>
        );
      })}
    </ol>
  );
}
