// A shell in the browser: a Terminal's, or a runner's.

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, connect, type Line } from "../api";
import { go, useTitle } from "../router";
import type { State } from "../types";
import { Badge, Empty, Notice, useAction } from "../ui";
import { openScreen } from "./screen";

const NUDGE_MS = 200;
const MAX_NUDGES = 10;
/** A paste goes in pieces, since the server takes no larger message. */
const PIECE_BYTES = 32 << 10;

interface Message {
  progress?: string;
  attached?: boolean;
  ended?: boolean;
  facts?: Facts;
  watchers?: string[];
}

interface Facts {
  roles: string[];
  isRecorded: boolean;
  endsAt?: string | null;
}

export interface Standing {
  tone: State;
  text: string;
}

function inWords({ roles, isRecorded, endsAt }: Facts): string {
  const end = endsAt && `Access ends at ${new Date(endsAt).toLocaleString()}`;
  return [roles.join(", "), isRecorded ? "Recorded" : "Not recorded", end].filter(Boolean).join(" · ");
}

function Shell({
  path,
  leaveLabel,
  onEnd,
}: {
  path: string;
  leaveLabel?: string;
  onEnd(): void;
}): JSX.Element {
  const [parent, link, ended] = [useRef<HTMLDivElement>(null), useRef<Line | null>(null), useRef(onEnd)];
  ended.current = onEnd;
  const [standing, setStanding] = useState<Standing>({ tone: "running", text: "Connecting" });
  const [[facts, setFacts], [watchers, setWatchers]] = [useState<Facts>(), useState<string[]>([])];
  useEffect(() => {
    if (!parent.current) return;
    const { screen, dispose } = openScreen(parent.current, false);
    let [nudges, timer, attachments] = [0, 0, 0];
    const resize = (extra = 0) => line.send(JSON.stringify({ resize: [screen.cols + extra, screen.rows] }));
    // Only a change of size makes a program that is running already draw its prompt again.
    const nudge = () => {
      nudges++;
      resize(nudges > MAX_NUDGES ? 0 : 1 + (nudges % 2));
      if (nudges <= MAX_NUDGES) timer = setTimeout(nudge, NUDGE_MS);
    };
    const line = connect<Message>(path, {
      message({ progress, attached, ended: hasEnded, facts, watchers }) {
        if (facts) setFacts(facts);
        if (watchers) setWatchers(watchers);
        if (progress) setStanding({ tone: "running", text: progress });
        if (attached) {
          setStanding({ tone: "ready", text: "Connected" });
          screen.focus();
          attachments++;
          nudges = 0;
          nudge();
        }
        if (hasEnded) {
          line.close();
          ended.current();
        }
      },
      bytes(bytes) {
        nudges = Math.max(nudges, MAX_NUDGES);
        const own = attachments;
        screen.write(bytes, () => own === attachments && line.send(JSON.stringify({ drawn: bytes.length })));
      },
      lost({ message }, isFinal) {
        setWatchers([]);
        setStanding(
          isFinal ? { tone: "failed", text: message } : { tone: "waiting", text: `${message}. Reconnecting` },
        );
      },
    });
    link.current = line;
    screen.onData((keys) => {
      const bytes = new TextEncoder().encode(keys);
      for (let at = 0; at < bytes.length; at += PIECE_BYTES) line.send(bytes.subarray(at, at + PIECE_BYTES));
    });
    screen.onBinary((keys) => line.send(Uint8Array.from(keys, (key) => key.charCodeAt(0))));
    screen.onResize(() => resize());
    return () => {
      clearTimeout(timer);
      line.close();
      dispose();
    };
  }, [path, parent, link, ended, setFacts, setWatchers]);
  return (
    <div class="shell">
      <div class="controls" role="status">
        <Badge state={standing.tone}>{standing.text}</Badge>
        {watchers.length > 0 && <Badge state="approval">Watched by {watchers.join(", ")}</Badge>}
        {facts && <span class="hint">{inWords(facts)}</span>}
        {leaveLabel && (
          <button
            type="button"
            onClick={() => (standing.tone === "ready" ? link.current?.send('"leave"') : onEnd())}
          >
            {leaveLabel}
          </button>
        )}
      </div>
      <div class="screen">
        <div ref={parent} />
      </div>
    </div>
  );
}

export function TerminalPage({ id }: { id: string }): JSX.Element {
  const [namespace, name] = id.split("/");
  useTitle(id);
  const { isBusy, failure, act } = useAction();
  const [hasExited, setExited] = useState(false);
  const close = () => act(() => call("DELETE", `terminals/${id}`).then(() => go(`/terminals/${namespace}`)));
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href={`/terminals/${namespace}`}>{namespace}</a> /
          </p>
          <h1>{name}</h1>
        </div>
        <button type="button" disabled={isBusy} onClick={close}>
          Close Terminal
        </button>
      </div>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
      {hasExited ? (
        <Empty title="The shell has exited">
          <p>The Terminal keeps its access until you close it, or it expires.</p>
          <button type="button" onClick={() => setExited(false)}>
            Start a new shell
          </button>
        </Empty>
      ) : (
        <Shell path={`terminals/${id}/shell`} onEnd={() => setExited(true)} />
      )}
    </>
  );
}

export function BreakGlass({ id }: { id: string }): JSX.Element {
  const [request, setRequest] = useState("");
  if (request)
    return (
      <Shell
        path={`objects/${id}/shell?request=${request}`}
        leaveLabel="End session"
        onEnd={() => setRequest("")}
      />
    );
  return (
    <Empty title="A shell in this object's runner">
      <p>
        It has the module, its variables and its real credentials. No run starts while it is open. It is
        recorded under your name.
      </p>
      <button type="button" class="primary danger" onClick={() => setRequest(new Date().toISOString())}>
        Break the glass
      </button>
    </Empty>
  );
}
