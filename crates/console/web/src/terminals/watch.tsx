// Watching somebody's shell, and ending it.

import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { call, connect } from "../api";
import { useTitle } from "../router";
import { Badge, Dialog, Notice, submitted, useAction } from "../ui";
import { openScreen } from "./screen";
import type { Standing } from "./shell";
import { type RecordingSpec, rolesOf } from "./types";

/** More than this is never queued for drawing. */
const MAX_UNDRAWN_BYTES = 1 << 20;

interface Message {
  spec?: RecordingSpec;
  window?: [number, number];
  skipped?: boolean;
  ended?: string;
}

export function WatchPage({ id }: { id: string }): JSX.Element {
  useTitle(`Watching ${id}`);
  const parent = useRef<HTMLDivElement>(null);
  const [standing, setStanding] = useState<Standing>({ tone: "running", text: "Connecting" });
  const [[spec, setSpec], [isEnding, setEnding], [hasSkipped, setSkipped]] = [
    useState<RecordingSpec>(),
    useState(false),
    useState(false),
  ];
  useEffect(() => {
    if (!parent.current) return;
    const { screen, fix, dispose } = openScreen(parent.current, true);
    let undrawn = 0;
    const line = connect<Message>(`recordings/${id}/watch`, {
      message({ spec, window, skipped, ended }) {
        if (spec) {
          setSpec(spec);
          setStanding({ tone: "ready", text: `Watching. ${spec.user} is told` });
        }
        if (window) fix(...window);
        if (skipped) setSkipped(true);
        if (ended) {
          line.close();
          setStanding({ tone: "suspended", text: ended });
        }
      },
      bytes(bytes) {
        if (undrawn > MAX_UNDRAWN_BYTES) return setSkipped(true);
        undrawn += bytes.length;
        screen.write(bytes, () => {
          undrawn -= bytes.length;
        });
      },
      lost: ({ message }, isFinal) =>
        setStanding(
          isFinal ? { tone: "failed", text: message } : { tone: "waiting", text: `${message}. Reconnecting` },
        ),
    });
    return () => {
      line.close();
      dispose();
    };
  }, [id, setSpec, setSkipped]);
  const [namespace] = id.split("/");
  return (
    <>
      <div class="heading">
        <div>
          <p>
            <a href={`/terminals/${namespace}`}>{namespace}</a> / {spec && rolesOf(spec)}
          </p>
          <h1>{spec ? `The shell of ${spec.user}` : "A live shell"}</h1>
        </div>
        <div class="actions">
          <a class="button" href={`/recordings/${id}`}>
            Recording
          </a>
          <button
            type="button"
            class="danger"
            disabled={standing.tone === "suspended"}
            onClick={() => setEnding(true)}
          >
            End the shell
          </button>
        </div>
      </div>
      {hasSkipped && <Notice tone="drifted">Some output came too fast to show. The recording has it.</Notice>}
      <div class="shell">
        <div class="controls" role="status">
          <Badge state={standing.tone}>{standing.text}</Badge>
        </div>
        <div class="screen fixed">
          <div ref={parent} />
        </div>
      </div>
      {isEnding && <End id={id} onClose={() => setEnding(false)} />}
    </>
  );
}

function End({ id, onClose }: { id: string; onClose(): void }): JSX.Element {
  const { isBusy, failure, act } = useAction();
  const end = (event: SubmitEvent) => {
    const { reason } = submitted(event);
    if (reason) act(() => call("POST", `recordings/${id}/end`, { reason }).then(onClose));
  };
  return (
    <Dialog
      title="End the shell"
      onClose={onClose}
      action={
        <button type="submit" form="end" class="primary danger" disabled={isBusy}>
          End it
        </button>
      }
    >
      <p>Whatever runs in it is cut off. A grant stays until it is revoked.</p>
      <form id="end" class="fields" onSubmit={end}>
        <label>
          Why, for its owner and the record <input name="reason" required pattern=".*\S.*" maxLength={1024} />
        </label>
      </form>
      {failure && <Notice tone="failed">{failure.message}</Notice>}
    </Dialog>
  );
}
