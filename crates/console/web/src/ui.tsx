// Small parts that every page uses.

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import type { Failure } from "./api";
import { setParameter } from "./router";
import type { Changes, State } from "./types";

/** In the order in which people should look. */
export const STATES: Record<State, string> = {
  approval: "Needs approval",
  locked: "Locked",
  failed: "Failed",
  drifted: "Drifted",
  running: "Running",
  waiting: "Waiting",
  planned: "Plan only",
  suspended: "Suspended",
  ready: "Ready",
};

type Parent = { children?: ComponentChildren };

export function Badge({ state, children }: Parent & { state: State }): JSX.Element {
  return <span class={`badge ${state}`}>{children ?? STATES[state]}</span>;
}

/** What a plan does besides adding, changing and destroying, each with its tone. */
function others(changes: Changes): [string, string][] {
  const { add, change, destroy, forget, move, outputs } = changes;
  // Outputs follow most changes to resources, and are news only by themselves.
  if (outputs && !(add || change || destroy || changes.import || forget || move))
    return [["update", `${outputs} ${outputs === 1 ? "output" : "outputs"} to change`]];
  const verbs = (["import", "forget", "move"] as const).filter((verb) => changes[verb]);
  return verbs.map((verb) => [verb, `${changes[verb]} to ${verb}`]);
}

export function inWords(changes: Changes): string {
  const usual = `${changes.add} to add, ${changes.change} to change, ${changes.destroy} to destroy`;
  return [usual, ...others(changes).map(([, text]) => text)].join(", ");
}

export function Counts({ changes }: { changes?: Changes | null }): JSX.Element | null {
  if (!changes) return null;
  const { add, change, destroy } = changes;
  return (
    <span class="counts" title={inWords(changes)}>
      <span class={add ? "create" : ""}>+{add}</span>
      <span class={change ? "update" : ""}>~{change}</span>
      <span class={destroy ? "delete" : ""}>−{destroy}</span>
      {others(changes).map(([tone, text]) => (
        <small key={tone} class={tone}>
          {text}
        </small>
      ))}
    </span>
  );
}

/** With each revision's hash cut to seven digits. */
export function shorten(text: string | null | undefined): string {
  return text?.replace(/sha\d+:([0-9a-f]{7})[0-9a-f]{25,}/g, "$1") ?? "";
}

export function span(seconds: number): string {
  if (seconds < 10) return `${seconds.toFixed(1)}s`;
  if (seconds < 120) return `${Math.round(seconds)}s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)}m`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)}h` : `${Math.round(seconds / 86400)}d`;
}

/** The time, renewed every so many milliseconds. */
export function useNow(every: number): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), every);
    return () => clearInterval(timer);
  }, [every]);
  return now;
}

export function Ago({ time }: { time: string | null | undefined }): JSX.Element | null {
  useNow(10000);
  if (!time) return null;
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return (
    <time dateTime={time} title={new Date(time).toLocaleString()}>
      {seconds < 10 ? "just now" : `${span(seconds)} ago`}
    </time>
  );
}

export function Empty({ title, children }: Parent & { title: string }): JSX.Element {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Notice({ tone, children }: Parent & { tone: State }): JSX.Element {
  return (
    <div class={`notice ${tone}`} role={tone === "failed" ? "alert" : "status"}>
      {children}
    </div>
  );
}

export function Refusal({ failure }: { failure: Failure }): JSX.Element {
  const titles: Record<number, string> = { 403: "You may not see this", 404: "Not found" };
  return (
    <Empty title={titles[failure.status] ?? "This could not be loaded"}>
      <p>{failure.message}</p>
    </Empty>
  );
}

export function Loading(): JSX.Element {
  return (
    <p class="loading" role="status">
      Loading…
    </p>
  );
}

export function Search({ value }: { value: string }): JSX.Element {
  return (
    <input
      type="search"
      aria-label="Search"
      placeholder="Search by name, namespace or message   /"
      value={value}
      onInput={(event) => setParameter("q", event.currentTarget.value)}
      onKeyDown={(event) => ["Enter", "ArrowDown"].includes(event.key) && event.currentTarget.blur()}
    />
  );
}

export function Dialog({
  title,
  onClose,
  action,
  children,
}: Parent & { title: string; onClose(): void; action?: JSX.Element }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => dialog.current?.showModal(), []);
  return (
    <dialog ref={dialog} onClose={onClose} aria-label={title}>
      <h2>{title}</h2>
      {children}
      <footer>
        <button type="button" onClick={onClose}>
          Close
        </button>
        {action}
      </footer>
    </dialog>
  );
}

/** Runs one request at a time, and keeps its failure. */
export function useAction(): {
  isBusy: boolean;
  failure?: Failure;
  act(request: () => Promise<unknown>): void;
} {
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<Failure>();
  const act = (request: () => Promise<unknown>) => {
    setBusy(true);
    setFailure(undefined);
    request()
      .catch(setFailure)
      .finally(() => setBusy(false));
  };
  return { isBusy, failure, act };
}

/** A form's fields, without the empty ones. */
export function submitted(event: SubmitEvent): Record<string, string> {
  event.preventDefault();
  const fields = [...new FormData(event.target as HTMLFormElement)].map(([name, value]) => [
    name,
    String(value).trim(),
  ]);
  return Object.fromEntries(fields.filter(([, value]) => value));
}
