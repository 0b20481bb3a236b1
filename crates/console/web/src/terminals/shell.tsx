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

interface Message {
  progress?: string;
  attached?: boolean;
  ended?: boolean;
}

interface Standing {
  tone: State;
  text: string;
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
  useEffect(() => {
    if (!parent.current) return;
    const { screen, dispose } = openScreen(parent.current, false);
    let [nudges, timer] = [0, 0];
    const resize = (extra = 0) => line.send(JSON.stringify({ resize: [screen.cols + extra, screen.rows] }));
    // Only a change of size makes a program that is running already draw its prompt again.
    const nudge = () => {
      nudges++;
      resize(nudges > MAX_NUDGES ? 0 : 1 + (nudges % 2));
      if (nudges <= MAX_NUDGES) timer = setTimeout(nudge, NUDGE_MS);
    };
    const line = connect<Message>(path, {
      message({ progress, attached, ended: hasEnded }) {
        if (progress) setStanding({ tone: "running", text: progress });
        if (attached) {
          setStanding({ tone: "ready", text: "Connected" });
          screen.focus();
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
        screen.write(bytes);
      },
      lost: ({ message }, isFinal) =>
        setStanding(
          isFinal ? { tone: "failed", text: message } : { tone: "waiting", text: `${message}. Reconnecting` },
        ),
    });
    link.current = line;
    screen.onData((keys) => line.send(new TextEncoder().encode(keys)));
    screen.onBinary((keys) => line.send(Uint8Array.from(keys, (key) => key.charCodeAt(0))));
    screen.onResize(() => resize());
    return () => {
      clearTimeout(timer);
      line.close();
      dispose();
    };
  }, [path, parent, link, ended]);
  return (
    <div class="shell">
      <div class="controls" role="status">
        <Badge state={standing.tone}>{standing.text}</Badge>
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
        It has the module, its variables and its real credentials. No run starts while it is open, and its Run
        names you.
      </p>
      <button type="button" class="primary danger" onClick={() => setRequest(new Date().toISOString())}>
        Break the glass
      </button>
    </Empty>
  );
}
