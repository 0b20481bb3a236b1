// A run's log: live while it runs, in its colours, and open at the error if it has failed.

import Anser from "anser";
import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef } from "preact/hooks";
import { useGet } from "../api";
import type { Run } from "../types";
import { Notice } from "../ui";

const MAX_LINES = 5000;
/** How the runner begins an error, or the engine, with or without its frame. */
const ERROR = /^(?:│ )?[Ee]rror: /m;

/** The text's pieces as elements, with the line of its first error marked. */
function painted(text: string): JSX.Element[] {
  let isMarked = false;
  return Anser.ansiToJson(text, { use_classes: true, remove_empty: true }).flatMap(
    ({ content, fg, decorations }, place) => {
      const colour = fg?.replace("bright-", "") ?? "";
      const style = `${colour} ${decorations.includes("bold") ? "bold" : ""}`;
      const start = isMarked ? -1 : content.search(ERROR);
      if (start < 0)
        return [
          <span key={place} class={style}>
            {content}
          </span>,
        ];
      isMarked = true;
      const end = `${content}\n`.indexOf("\n", start);
      return [
        <span key={place} class={style}>
          {content.slice(0, start)}
          <mark>{content.slice(start, end)}</mark>
          {content.slice(end)}
        </span>,
      ];
    },
  );
}

export function Log({ run, path }: { run: Run; path: string }): JSX.Element {
  const { result, logTail } = run.status;
  const stored = useGet<string | null>(result ? path : null);
  // The Run holds only the latest lines, so the earlier ones are kept here.
  const heard = useRef({ count: 0, lines: [] as string[] }).current;
  if (logTail) {
    const [lines, missed] = [logTail.text.split("\n").slice(0, -1), logTail.skipped - heard.count];
    if (missed > 0) heard.lines.push(`(${missed} lines are not shown until the run has finished)`);
    heard.lines = [...heard.lines, ...lines.slice(Math.max(0, -missed))].slice(-MAX_LINES);
    heard.count = Math.max(heard.count, logTail.skipped + lines.length);
  }
  const text = stored.value ?? heard.lines.join("\n");
  const pieces = useMemo(() => painted(text), [text]);
  const [box, follows] = [useRef<HTMLPreElement>(null), useRef(!result)];
  useLayoutEffect(() => {
    const log = box.current;
    if (!log) return;
    const error =
      result === "Failed" ? (log.querySelector("mark")?.offsetTop ?? log.scrollHeight) : undefined;
    if (error !== undefined) log.scrollTop = error - log.clientHeight / 4;
    else if (follows.current) log.scrollTop = log.scrollHeight;
  }, [text, result]);
  const noteScroll = ({ scrollTop, scrollHeight, clientHeight }: HTMLElement) => {
    follows.current = scrollTop + clientHeight > scrollHeight - 24;
  };
  return (
    <>
      {text && (
        <pre
          class="log"
          role="log"
          // biome-ignore lint/a11y/noNoninteractiveTabindex: the arrow keys scroll only what has the focus
          tabIndex={0}
          ref={box}
          onScroll={(event) => noteScroll(event.currentTarget)}
        >
          {pieces}
        </pre>
      )}
      {!text && !result && <p class="hint">Waiting for output…</p>}
      {stored.value === null && <p class="hint">No log is kept for this run.</p>}
      {stored.failure && (
        <Notice tone="waiting">The whole log is not available. {stored.failure.message}.</Notice>
      )}
    </>
  );
}
