// Small parts that every page uses.

import Anser from "anser";
import type { ComponentChildren, JSX } from "preact";
import { useEffect, useErrorBoundary, useRef, useState } from "preact/hooks";
import type { Failure } from "./api";
import { reclaimFocus, stepRow } from "./focus";
import { chooseParameter } from "./router";
import type { Changes, State } from "./types";

/** In the order in which people should look. */
export const STATES: Record<State, string> = {
  approval: "Needs approval",
  locked: "Locked",
  failed: "Failed",
  doubt: "In doubt",
  drifted: "Drifted",
  running: "Running",
  waiting: "Waiting",
  planned: "Plan only",
  suspended: "Suspended",
  ready: "Ready",
};

const FIRST_LINES = 3;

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

/** With each revision's hash cut to seven digits, and without the colour codes of a quoted program. */
export function shorten(text: string | null | undefined): string {
  const plain = text?.includes("\x1b") ? Anser.ansiToText(text) : text;
  return plain?.replace(/sha\d+:([0-9a-f]{7})[0-9a-f]{25,}/g, "$1") ?? "";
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
      <p>
        <Prose text={failure.message} />
      </p>
    </Empty>
  );
}

/** Keeps a fault in one page from blanking the whole console. Another `address` gets a new try. */
export function Contained({ address, children }: Parent & { address: URL }): ComponentChildren {
  const [fault, forget] = useErrorBoundary((error) => reportError(error));
  useEffect(forget, [address]);
  const message = "The console has met a fault of its own. Your browser's console has the details";
  return fault ? <Refusal failure={{ status: 500, message }} /> : children;
}

export function Loading(): JSX.Element {
  return (
    <p class="loading" role="status">
      Loading…
    </p>
  );
}

/** Says which right is missing for something that the page therefore does not offer. */
export function Lacks({
  to,
  right,
  namespace,
}: {
  to: string;
  right: string;
  namespace?: string;
}): JSX.Element {
  return (
    <p class="hint">
      To {to}, you need the right to {right}
      {namespace && ` in ${namespace}`}.
    </p>
  );
}

/** A line to paste into a shell. */
export function Command({ line }: { line: string }): JSX.Element {
  return <code class="command">{line}</code>;
}

/** A message in which backticks mark commands and fields. */
export function Prose({ text }: { text: string }): JSX.Element {
  const parts = shorten(text).split(/`([^`\n]+)`/);
  return <>{parts.map((part, place) => (place % 2 ? <code key={place}>{part}</code> : part))}</>;
}

/** A message that may quote a program's whole output. All but its start is folded away. */
export function Excerpt({ text }: { text: string }): JSX.Element {
  const lines = text.split("\n");
  if (lines.length <= 2 * FIRST_LINES) return <Prose text={text} />;
  return (
    <>
      <Prose text={lines.slice(0, FIRST_LINES).join("\n")} />
      <details>
        <summary>{lines.length - FIRST_LINES} more lines</summary>
        <Prose text={lines.slice(FIRST_LINES).join("\n")} />
      </details>
    </>
  );
}

export function Search({
  value,
  placeholder = "Search names and messages",
}: {
  value: string;
  placeholder?: string;
}): JSX.Element {
  return (
    <input
      type="search"
      aria-label="Search"
      placeholder={placeholder}
      value={value}
      onInput={(event) => chooseParameter("q", event.currentTarget.value, true)}
      onKeyDown={(event) => {
        if (event.key === "Enter") event.currentTarget.blur();
        if (event.key === "ArrowDown" && stepRow(1)) event.preventDefault();
      }}
    />
  );
}

/** One of several values for a parameter of the address. The empty value means all. */
export function Choice({
  name,
  label,
  all,
  values,
  query,
}: {
  name: string;
  label: string;
  all: string;
  values: string[];
  query: URLSearchParams;
}): JSX.Element {
  const chosen = query.get(name) ?? "";
  return (
    <select
      name={name}
      aria-label={label}
      value={chosen}
      onChange={(event) => chooseParameter(name, event.currentTarget.value)}
    >
      <option value="">{all}</option>
      {[...new Set([...values, chosen])].filter(Boolean).map((value) => (
        <option key={value} value={value}>
          {value}
        </option>
      ))}
    </select>
  );
}

export function counted(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function Dialog({
  title,
  onClose,
  action,
  children,
}: Parent & { title: string; onClose(): void; action?: JSX.Element }): JSX.Element {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const opener = document.activeElement;
    dialog.current?.showModal();
    // A dialog that is removed while it is open does not hand the focus back by itself.
    return () => void setTimeout(() => reclaimFocus(opener));
  }, []);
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
